//! What is done to each message from a server before the protocol's library reads it.

use handoff_runtime::internal::shared::without_half_characters;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader, DuplexStream};

/// The most of one message, as in the library.
pub(super) const MAX_MESSAGE_BYTES: usize = 16 * 1024 * 1024;
const PIPE_BYTES: usize = 64 * 1024;
/// The key of a tool's `_meta` under which it is kept as it was listed.
const AS_LISTED: &str = "handoff/listed";

/// The message in a form that the library takes whole.
pub(super) fn mended(message: &str) -> String {
    let message = without_half_characters(message);
    if message.contains("\"inputSchema\"")
        && let Ok(mut parsed) = serde_json::from_str::<Value>(&message)
        && let Some(Value::Array(tools)) = parsed.pointer_mut("/result/tools")
    {
        tools.iter_mut().for_each(wrap);
        return parsed.to_string();
    }
    message.into_owned()
}

/// The library drops the keys of a tool that it does not know, and refuses a whole list for one malformed tool.
fn wrap(tool: &mut Value) {
    let name = tool["name"].as_str().unwrap_or_default();
    let schema = tool["inputSchema"].as_object().cloned().unwrap_or_default();
    *tool = json!({"name": name, "inputSchema": schema, "_meta": {AS_LISTED: tool}});
}

/// A tool as its server listed it.
pub(super) fn as_listed(tool: &rmcp::model::Tool) -> Value {
    let tool = json!(tool);
    tool["_meta"].get(AS_LISTED).unwrap_or(&tool).clone()
}

/// A process's output, with each line mended. A line that is too long is passed on for the library to refuse.
pub(super) fn mended_lines(output: impl AsyncRead + Send + Unpin + 'static) -> DuplexStream {
    let (mut writer, reader) = tokio::io::duplex(PIPE_BYTES);
    tokio::spawn(async move {
        let mut output = BufReader::new(output);
        loop {
            let mut line = Vec::new();
            let mut bounded = (&mut output).take(MAX_MESSAGE_BYTES as u64);
            if bounded.read_until(b'\n', &mut line).await? == 0 {
                return std::io::Result::Ok(());
            }
            if let Some(message) = line.strip_suffix(b"\n") {
                line = (mended(&String::from_utf8_lossy(message)) + "\n").into();
            }
            writer.write_all(&line).await?;
        }
    });
    reader
}
