//! Who may come in, by a token or by the pass that a browser gets for one.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use handoff_runtime::SetupError;
use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use serde::Serialize;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

/// Wrong tokens are not slowed down, so a token must be too long to guess.
const MIN_TOKEN_CHARACTERS: usize = 16;
const MAX_NAME_BYTES: usize = 200;
pub(crate) const PASS_SECONDS: i64 = 12 * 60 * 60;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Role {
    Viewer,
    Operator,
}

#[derive(Clone, Serialize)]
pub(crate) struct Person {
    pub name: String,
    pub role: Role,
}

#[derive(Clone)]
pub(crate) struct Account {
    pub person: Person,
    token_hash: [u8; 32],
    is_token_short: bool,
}

impl Account {
    pub(crate) fn new(name: String, role: Role, token: &str) -> Self {
        Self {
            person: Person { name, role },
            token_hash: hash_of(token),
            is_token_short: token.trim().chars().count() < MIN_TOKEN_CHARACTERS,
        }
    }

    /// A browser keeps this, and not the token. Any console with the same token takes it, until it ends.
    pub(crate) fn pass(&self, now: Timestamp) -> Option<String> {
        self.pass_until(now.as_second() + PASS_SECONDS)
    }

    fn pass_until(&self, end: i64) -> Option<String> {
        let signing = Hmac::<Sha256>::new_from_slice(&self.token_hash).ok()?;
        let signature = signing
            .chain_update(end.to_be_bytes())
            .finalize()
            .into_bytes();
        Some(format!(
            "{end}.{}",
            BASE64_URL_SAFE_NO_PAD.encode(signature)
        ))
    }
}

fn hash_of(token: &str) -> [u8; 32] {
    Sha256::digest(token.trim()).into()
}

pub(crate) fn by_token<'a>(accounts: &'a [Account], token: &str) -> Option<&'a Account> {
    let given = hash_of(token);
    accounts
        .iter()
        .find(|account| account.token_hash.ct_eq(&given).into())
}

pub(crate) fn by_pass<'a>(
    accounts: &'a [Account],
    pass: &str,
    now: Timestamp,
) -> Option<&'a Account> {
    let end: i64 = pass.split_once('.')?.0.parse().ok()?;
    if end <= now.as_second() {
        return None;
    }
    accounts.iter().find(|account| {
        let own = account.pass_until(end);
        own.is_some_and(|own| own.as_bytes().ct_eq(pass.as_bytes()).into())
    })
}

/// No error quotes a token.
pub(crate) fn check(accounts: &[Account]) -> Result<(), SetupError> {
    for (at, account) in accounts.iter().enumerate() {
        let name = &account.person.name;
        if name.trim().is_empty() || name.len() > MAX_NAME_BYTES || name.contains(char::is_control)
        {
            let help = format!("give each 1 to {MAX_NAME_BYTES} bytes with no control character");
            return Err(SetupError::new(
                "the name for one of the console's tokens cannot be recorded",
                help,
            ));
        }
        if account.is_token_short {
            let message =
                format!("the token of `{name}` has fewer than {MIN_TOKEN_CHARACTERS} characters");
            return Err(SetupError::new(
                message,
                "make one with `openssl rand -hex 24`",
            ));
        }
        if accounts[..at]
            .iter()
            .any(|earlier| earlier.token_hash == account.token_hash)
        {
            let message = format!("the token of `{name}` is someone else's too");
            return Err(SetupError::new(
                message,
                "give each person one of their own",
            ));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pass_ends_on_time_and_cannot_be_prolonged_or_moved_to_another_token() {
        let ana = [Account::new("ana".into(), Role::Operator, "one token")];
        let other = [Account::new("ana".into(), Role::Operator, "another token")];
        let at = |second| Timestamp::from_second(second).unwrap();
        let pass = ana[0].pass(at(0)).unwrap();

        assert!(by_pass(&ana, &pass, at(PASS_SECONDS - 1)).is_some());
        assert!(by_pass(&ana, &pass, at(PASS_SECONDS)).is_none());
        assert!(by_pass(&ana, &format!("9{pass}"), at(PASS_SECONDS)).is_none());
        assert!(by_pass(&other, &pass, at(0)).is_none());
    }
}
