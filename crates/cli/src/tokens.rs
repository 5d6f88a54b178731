//! The variables that hold tokens.

use handoff::SetupError;

pub const OF_CALLERS: &str = "HANDOFF_TOKENS";

/// Each name with its token. No error quotes an entry, which may be a bare token.
pub fn tokens(variable: &str) -> Result<Vec<(String, String)>, SetupError> {
    let given = std::env::var_os(variable).unwrap_or_default();
    let mut tokens: Vec<(String, String)> = Vec::new();
    for (number, entry) in (1..)
        .zip(given.to_string_lossy().split([',', '\n']))
        .filter(|(_, entry)| !entry.trim().is_empty())
    {
        let refuse = |fault| {
            SetupError::new(
                format!("entry {number} of {variable} {fault}"),
                "write it like ana=TOKEN,bo=OTHER",
            )
        };
        let (name, token) = entry
            .split_once('=')
            .map(|(name, token)| (name.trim(), token.trim()))
            .unwrap_or_default();
        if name.is_empty() || token.trim_matches('=').is_empty() {
            return Err(refuse("is not name=token"));
        } else if tokens.iter().any(|(_, known)| known == token) {
            return Err(refuse("has the token of an earlier one"));
        }
        tokens.push((name.into(), token.into()));
    }
    Ok(tokens)
}
