//! Keeps keys out of what a tool gives back.

/// Shorter values are too likely to be ordinary words.
const LEAST_BYTES: usize = 8;

/// Whether a variable or a header of this name usually holds a key.
pub fn is_secret_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    [
        "key",
        "token",
        "tokens",
        "secret",
        "password",
        "_pass",
        "_pat",
        "auth",
        "authorization",
        "cookie",
    ]
    .iter()
    .any(|word| name.ends_with(word))
}

/// The same for a parameter or a field of a request, where `sort_key` and `max_tokens` hold none.
pub fn is_secret_parameter(name: &str) -> bool {
    let name = name.to_ascii_lowercase().replace(['_', '-'], "");
    let endings = [
        "apikey",
        "appkey",
        "accesskey",
        "authkey",
        "secretkey",
        "privatekey",
        "subscriptionkey",
        "token",
        "secret",
        "password",
        "signature",
    ];
    ["key", "appid", "auth", "pass", "sig"].contains(&&*name)
        || endings.iter().any(|ending| name.ends_with(ending))
}

#[derive(Clone)]
pub(crate) struct Secrets(Vec<String>);

impl Secrets {
    /// The keys in this process's environment, and among `named`.
    pub(crate) fn new(named: impl IntoIterator<Item = (String, String)>) -> Self {
        let own = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        let keys = own.chain(named).filter(|(name, _)| is_secret_name(name));
        let mut values: Vec<String> = keys
            .filter_map(|(_, value)| value.split_whitespace().last().map(Into::into))
            .collect();
        values.retain(|value| value.len() >= LEAST_BYTES);
        values.sort_by_key(|value| std::cmp::Reverse(value.len()));
        Self(values)
    }

    pub(crate) fn hide(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, secret| {
            text.replace(secret, "[redacted]")
        })
    }
}
