//! Running the program that a cloud's settings name as the source of its credentials.

use std::ffi::OsStr;
use std::process::{Output, Stdio};

use tokio::process::Command;

/// How the names of the variables start that such a program may need.
const INHERITED: [&str; 19] = [
    "PATH",
    "HOME",
    "USER",
    "LOGNAME",
    "LANG",
    "TMP",
    "TEMP",
    "SYSTEMROOT",
    "APPDATA",
    "DISPLAY",
    "XDG_",
    "DBUS_",
    "SSL_CERT_",
    "REQUESTS_CA_",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "NO_PROXY",
    "AWS_",
    "AZURE_",
];
const SECRET_WORDS: [&str; 4] = ["KEY", "SECRET", "TOKEN", "PASSWORD"];

/// Runs a program that gets none of this process's keys.
pub(super) async fn run(
    program: impl AsRef<OsStr>,
    arguments: &[impl AsRef<OsStr>],
) -> std::io::Result<Output> {
    let inherited = std::env::vars_os().filter(|(name, _)| {
        let name = name.to_string_lossy().to_uppercase();
        INHERITED.iter().any(|start| name.starts_with(start))
            && !SECRET_WORDS.iter().any(|word| name.contains(word))
    });
    let mut command = Command::new(program);
    command
        .args(arguments)
        .env_clear()
        .envs(inherited)
        .stdin(Stdio::null())
        .kill_on_drop(true);
    command.output().await
}
