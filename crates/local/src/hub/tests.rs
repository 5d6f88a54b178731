//! Downloads from a scripted hub on loopback.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::Path;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use super::Hub;

const MODEL: &str = "acme/tiny";
const FOLDER: &str = "hub/models--acme--tiny";
const LISTED: &str = "200 OK\r\nx-repo-commit: c1\r\netag: W/\"e1\"\r\ncontent-length: 5\r\n\r\n";
const WHOLE: &str = "200 OK\r\ncontent-length: 5\r\n\r\nhello";
const CUT: &str = "200 OK\r\ncontent-length: 5\r\n\r\nhe";
const OFFLINE: (&str, &str) = ("HF_HUB_OFFLINE", "1");

struct Server {
    url: String,
    requests: Receiver<String>,
}

impl Server {
    /// Gives each request the next reply, which starts at its status.
    fn start(replies: &[&str]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let replies: Vec<String> = replies.iter().map(|&reply| reply.into()).collect();
        let (sender, requests) = channel();
        std::thread::spawn(move || {
            for reply in replies {
                let (mut stream, _) = listener.accept().unwrap();
                let lines = BufReader::new(&stream).lines().map(Result::unwrap);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                let _ = sender.send(head.join("\n"));

                let reply = reply.replacen("\r\n", "\r\nconnection: close\r\n", 1);
                write!(stream, "HTTP/1.1 {reply}").unwrap();
            }
        });
        Self { url, requests }
    }

    fn requests(&self) -> Vec<String> {
        self.requests.try_iter().collect()
    }

    fn hub(&self, home: &Path, more: &[(&str, &str)]) -> Hub {
        let home = home.to_str().unwrap();
        let variables = [&[("HF_ENDPOINT", &*self.url), ("HF_HOME", home)], more].concat();
        Hub {
            first_wait: Duration::ZERO,
            ..hub_with(&variables)
        }
    }
}

fn hub_with(variables: &[(&str, &str)]) -> Hub {
    Hub::from_variables(|wanted| {
        let (_, value) = variables.iter().find(|(name, _)| *name == wanted)?;
        Some(value.to_string())
    })
}

fn download(hub: &Hub) -> Result<String, String> {
    let path = hub.find(MODEL, "config.json")?.unwrap();
    Ok(fs::read_to_string(path).unwrap())
}

#[test]
fn a_file_is_downloaded_once_into_the_hubs_own_layout() {
    let home = tempfile::tempdir().unwrap();
    let server = Server::start(&[LISTED, WHOLE]);
    let hub = server.hub(home.path(), &[]);

    assert_eq!(download(&hub).unwrap(), "hello");
    assert_eq!(download(&hub).unwrap(), "hello");

    let requests = server.requests();
    assert_eq!(requests.len(), 2);
    assert!(requests[1].starts_with("GET /acme/tiny/resolve/main/config.json "));
    let read = |path| fs::read_to_string(home.path().join(FOLDER).join(path)).unwrap();
    assert_eq!(read("refs/main"), "c1");
    assert_eq!(read("blobs/e1"), "hello");
    assert_eq!(read("snapshots/c1/config.json"), "hello");
}

#[test]
fn the_token_goes_to_the_hub_and_not_to_the_host_of_its_large_files() {
    let home = tempfile::tempdir().unwrap();
    fs::write(home.path().join("token"), "hf_secret\n").unwrap();
    let storage = Server::start(&[WHOLE]);
    let renamed = "307 Moved\r\nlocation: /renamed\r\n\r\n";
    let stored = format!(
        "302 Found\r\nlocation: {}\r\nx-repo-commit: c1\r\nx-linked-etag: \"big\"\r\n\
         x-linked-size: 5\r\ncontent-length: 0\r\n\r\n",
        storage.url
    );
    let server = Server::start(&[renamed, &stored, &stored]);

    assert_eq!(download(&server.hub(home.path(), &[])).unwrap(), "hello");

    assert!(home.path().join(FOLDER).join("blobs/big").exists());
    for request in server.requests() {
        assert!(request.contains("Bearer hf_secret"), "{request}");
    }
    assert!(!storage.requests()[0].contains("hf_secret"));
}

#[test]
fn a_download_that_is_cut_off_goes_on_or_starts_again() {
    for rest in ["206 Partial\r\ncontent-length: 3\r\n\r\nllo", WHOLE] {
        let home = tempfile::tempdir().unwrap();
        let server = Server::start(&["503 Busy\r\n\r\n", LISTED, CUT, rest]);

        assert_eq!(download(&server.hub(home.path(), &[])).unwrap(), "hello");
        assert!(server.requests()[3].contains("range: bytes=2-"));
    }
}

#[test]
fn a_short_file_is_not_kept() {
    let home = tempfile::tempdir().unwrap();
    let server = Server::start(&[LISTED, "200 OK\r\n\r\nhe", LISTED, WHOLE]);
    let hub = server.hub(home.path(), &[]);

    let error = download(&hub).unwrap_err();
    assert_eq!(error, "the server sent 2 bytes in place of 5");
    assert_eq!(download(&hub).unwrap(), "hello");
}

#[test]
fn offline_the_cache_tells_a_file_that_the_model_lacks_from_one_not_yet_downloaded() {
    let home = tempfile::tempdir().unwrap();
    let server = Server::start(&["404 Not Found\r\nx-repo-commit: c1\r\n\r\n"]);
    let online = server.hub(home.path(), &[]);
    let offline = server.hub(home.path(), &[OFFLINE]);

    assert_eq!(online.find(MODEL, "extra.json"), Ok(None));
    assert_eq!(offline.find(MODEL, "extra.json"), Ok(None));
    assert!(download(&offline).unwrap_err().contains("HF_HUB_OFFLINE"));
}

#[test]
fn a_gated_model_asks_for_a_token() {
    let home = tempfile::tempdir().unwrap();
    let server = Server::start(&["401 Unauthorized\r\n\r\n"]);

    let error = download(&server.hub(home.path(), &[])).unwrap_err();
    assert!(error.contains("HF_TOKEN"), "{error}");
}

#[test]
fn a_version_that_is_a_path_is_refused() {
    let home = tempfile::tempdir().unwrap();
    let server = Server::start(&[&LISTED.replace("e1", "../e1")]);

    let error = download(&server.hub(home.path(), &[])).unwrap_err();
    assert!(error.contains("which version"), "{error}");
}

#[test]
fn the_cache_is_where_the_most_specific_variable_says() {
    let places = [
        (("HOME", "/a"), "/a/.cache/huggingface/hub"),
        (("XDG_CACHE_HOME", "/b"), "/b/huggingface/hub"),
        (("HF_HOME", "/c"), "/c/hub"),
        (("HUGGINGFACE_HUB_CACHE", "/d"), "/d"),
        (("HF_HUB_CACHE", "/e"), "/e"),
    ];
    let mut variables = vec![("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1"), ("HF_TOKEN", "t")];
    for (variable, cache) in places {
        variables.push(variable);
        let hub = hub_with(&variables);
        assert_eq!(hub.cache, Path::new(cache));
        assert_eq!(hub.token, None);
    }
}
