//! A folder with a topology file, a scripted model server, and the binary to run on them.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use axum::response::Response;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};

use crate::mock::{self, Mock, Received};

pub const KEY: &str = "sk-test-0123456789abcdef";

pub const DESK: &str = "
agents:
  triage:
    instructions: 'call transfer_to_billing {\"reason\": \"about a charge\"}'
    handoffs: [billing, tech]
  billing: {description: Charges., instructions: say Refund it., then: writer}
  tech: {description: Errors.}
  writer: {instructions: say You are refunded.}
";

pub const ASKS: &str = r#"agents: {a: {instructions: 'call ask_user {"question": "Which?"} ; echo', tools: [ask_user]}}"#;

pub const NEEDS_APPROVAL: &str = "agents: {a: {instructions: say Fine., then: {to: b, approval: true}}, b: {instructions: say Done.}}";

pub struct Scene {
    pub model: Mock,
    folder: tempfile::TempDir,
    variables: Vec<(String, String)>,
}

pub struct Ended {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// An object that has each of the schema's properties, as these words or as `restated`.
fn filled(schema: &Value, words: &str) -> Value {
    let word = if words.starts_with("are given") {
        "restated"
    } else {
        words
    };
    let names = schema["properties"].as_object().into_iter().flatten();
    Value::Object(names.map(|(name, _)| (name.clone(), word.into())).collect())
}

/// An agent's instructions are its script: steps parted by ` ; `, one for each of its replies, the last for ever.
fn play(request: &Received, is_new: bool) -> Response {
    let messages = request.body["messages"].as_array().unwrap();
    let steps: Vec<&str> = messages[0]["content"]
        .as_str()
        .and_then(|system| system.split("\n\n").next())
        .unwrap()
        .split(" ; ")
        .collect();
    let replies = messages
        .iter()
        .filter(|message| message["role"] == "assistant")
        .count();
    let step = steps[replies.min(steps.len() - 1)];
    let (verb, rest) = step.split_once(' ').unwrap_or((step, ""));
    let chunk = |delta: Value| json!({"choices": [{"index": 0, "delta": delta}]});
    let schema = &request.body["response_format"]["json_schema"]["schema"];
    let delta = match verb {
        // The second is the runtime's own request to restate an answer.
        "fill" | "You" if schema.is_object() => {
            json!({"content": filled(schema, rest).to_string()})
        }
        "ramble" if request.body["max_tokens"] != 300 => {
            let end = json!({"choices": [{"index": 0, "delta": {"content": "On and"}, "finish_reason": "length"}]});
            return mock::events(&[end, json!("[DONE]")]);
        }
        "stall_once" if is_new => return mock::stalling(&[chunk(json!({"content": "Half a"}))]),
        "cut_once" if is_new => return mock::events(&[chunk(json!({"content": "Half a"}))]),
        "slow" => {
            let usage =
                json!({"choices": [], "usage": {"prompt_tokens": 100, "completion_tokens": 10}});
            let text = mock::event_text(&[chunk(json!({"content": rest})), usage, json!("[DONE]")]);
            let late =
                futures::FutureExt::map(tokio::time::sleep(Duration::from_millis(400)), |()| {
                    Ok::<_, std::io::Error>(text)
                });
            return mock::stream(axum::body::Body::from_stream(futures::stream::once(late)));
        }
        "stall" => return mock::stalling(&[chunk(json!({"content": "Half a"}))]),
        "status" => {
            return mock::json(
                rest.parse().unwrap(),
                json!({"error": {"message": format!("bad key {KEY}")}}),
            );
        }
        "pick" => match messages[1]["content"].as_str().unwrap().split_once(':') {
            Some((name, _)) => {
                json!({"tool_calls": [{"index": 0, "id": "c1", "function": {"name": format!("transfer_to_{name}"), "arguments": "{}"}}]})
            }
            None => json!({"content": "Nobody."}),
        },
        "call" => {
            let (name, arguments) = rest.split_once(' ').unwrap_or((rest, "{}"));
            json!({"tool_calls": [{"index": 0, "id": "c1", "function": {"name": name, "arguments": arguments}}]})
        }
        "delta" => serde_json::from_str(rest).unwrap(),
        "echo" => json!({"content": messages.last().unwrap()["content"]}),
        _ => json!({"content": rest}),
    };
    let usage = json!({"choices": [], "usage": {"prompt_tokens": 100, "completion_tokens": 10}});
    mock::events(&[chunk(delta), usage, json!("[DONE]")])
}

impl Scene {
    /// `team.yaml` holds `text`, after a `default` model at $1 and $2 for a million tokens.
    pub async fn new(text: &str) -> Self {
        let seen = parking_lot::Mutex::new(std::collections::HashSet::new());
        let model = Mock::start(move |request, _| {
            play(
                request,
                seen.lock().insert(request.body["messages"].to_string()),
            )
        })
        .await;
        let scene = Self {
            model,
            folder: tempfile::tempdir().unwrap(),
            variables: Vec::new(),
        };
        scene.set_team(text);
        let url = format!("{}/v1", scene.model.url);
        scene.with("MODEL_URL", &url).with("MODEL_KEY", KEY)
    }

    pub fn set_team(&self, text: &str) {
        let model = "{provider: openai-chat, model: mock, base_url: '${MODEL_URL}', api_key_env: MODEL_KEY, \
            max_output_tokens: 300, price: {input: 1, output: 2}}";
        self.write(
            "team.yaml",
            format!("name: team\nmodels:\n  default: {model}\n{text}"),
        );
    }

    pub fn with(mut self, name: &str, value: &str) -> Self {
        self.variables.push((name.into(), value.into()));
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), bytes).unwrap();
    }

    /// The binary, with none of the variables of the shell that runs the tests but `PATH`.
    pub fn spawn(&self, arguments: &[&str]) -> Child {
        self.spawn_program(env!("CARGO_BIN_EXE_handoff"), arguments)
    }

    pub fn spawn_program(&self, program: &str, arguments: &[&str]) -> Child {
        Command::new(program)
            .args(arguments)
            .current_dir(self.folder.path())
            .env_clear()
            .env("PATH", std::env::var("PATH").unwrap())
            .env("HOME", self.folder.path())
            .envs(self.variables.clone())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap()
    }

    pub async fn run(&self, arguments: &[&str]) -> Ended {
        self.feed(arguments, b"").await
    }

    pub async fn feed(&self, arguments: &[&str], stdin: &[u8]) -> Ended {
        let mut child = self.spawn(arguments);
        // The binary may refuse before it reads.
        let _ = child.stdin.take().unwrap().write_all(stdin).await;
        Ended::of(child).await
    }

    /// Sends a signal once the model has had this many requests.
    pub async fn interrupt(&self, arguments: &[&str], requests: usize, signal: &str) -> Ended {
        let child = self.spawn(arguments);
        until(async || (self.model.received().len() >= requests).then_some(())).await;
        send(signal, &child).await;
        Ended::of(child).await
    }

    /// Starts a command that goes on running, and gives the first line of its stderr that has `mark` in it.
    pub async fn start(&self, arguments: &[&str], mark: &str) -> (Child, String) {
        let mut child = self.spawn(arguments);
        let (mut lines, mut said) = (
            BufReader::new(child.stderr.take().unwrap()).lines(),
            String::new(),
        );
        while !said.contains(mark) {
            said = lines
                .next_line()
                .await
                .unwrap()
                .unwrap_or_else(|| panic!("it ended after: {said}"));
        }
        tokio::spawn(async move {
            while let Ok(Some(line)) = lines.next_line().await {
                eprintln!("{line}");
            }
        });
        (child, said)
    }

    /// `handoff serve team.yaml` on a free port, and its address.
    pub async fn serve(&self, flags: &[&str]) -> (Child, String) {
        self.listening(&["serve", "team.yaml"], flags).await
    }

    /// The same for `handoff console`.
    pub async fn console(&self, flags: &[&str]) -> (Child, String) {
        self.listening(&["console"], flags).await
    }

    async fn listening(&self, command: &[&str], flags: &[&str]) -> (Child, String) {
        let arguments = [command, &["--listen", "0"], flags].concat();
        let (child, said) = self.start(&arguments, " http://127.0.0.1:").await;
        (child, said.rsplit(' ').next().unwrap().into())
    }

    /// Gives it a new PostgreSQL database as its store.
    pub async fn on_postgres(self) -> Self {
        let server =
            std::env::var("HANDOFF_TEST_POSTGRES_URL").expect("run this through .ci/components");
        let name = format!("t{}", jiff::Timestamp::now().as_nanosecond());
        let created = Command::new("psql")
            .args([&server, "-qc", &format!("CREATE DATABASE {name}")])
            .status()
            .await;
        assert!(created.unwrap().success());
        self.with("HANDOFF_STORE", &format!("{server}/{name}"))
    }
}

pub async fn send(signal: &str, child: &Child) {
    let kill = format!("kill -{signal} {}", child.id().unwrap());
    assert!(
        Command::new("sh")
            .args(["-c", &kill])
            .status()
            .await
            .unwrap()
            .success()
    );
}

/// A file of the installed components, such as `clients/bin/python`.
pub fn component(path: &str) -> String {
    let home = std::env::var("HANDOFF_TEST_COMPONENTS").expect("run this through .ci/components");
    format!("{home}/{path}")
}

/// One of the programs under `tests/clients`.
pub fn client(script: &str) -> String {
    format!("{}/tests/clients/{script}", env!("CARGO_MANIFEST_DIR"))
}

/// Runs one of those in Python, and gives what it printed.
pub async fn python(script: &str, arguments: &[&str]) -> String {
    printed(Command::new("python3").arg(client(script)).args(arguments)).await
}

pub async fn printed(command: &mut Command) -> String {
    Ended::from(command.output().await.unwrap()).exits(0).stdout
}

/// Waits for the first line that a program prints, as a server does once it listens.
pub async fn first_line(program: &mut Child) -> String {
    let mut lines = BufReader::new(program.stdout.take().unwrap()).lines();
    lines.next_line().await.unwrap().unwrap()
}

/// Polls for something that another process brings about.
pub async fn until<T>(mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    for _ in 0..3000 {
        if let Some(found) = probe().await {
            return found;
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    panic!("it never happened");
}

impl Ended {
    pub async fn of(child: Child) -> Self {
        Self::from(child.wait_with_output().await.unwrap())
    }

    fn from(output: std::process::Output) -> Self {
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert!(
            !stdout.contains(KEY) && !stderr.contains(KEY) && !stderr.contains("panicked"),
            "{stdout}\n{stderr}"
        );
        Self {
            code: output.status.code(),
            stdout,
            stderr,
        }
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|_| panic!("{}\n{}", self.stdout, self.stderr))
    }
}

pub fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port()
}
