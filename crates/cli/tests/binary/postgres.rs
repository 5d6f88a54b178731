//! A PostgreSQL of one test's own, which it may lock, freeze and restart.

use std::process::Command;

use crate::scene::free_port;

pub struct OwnPostgres {
    folder: tempfile::TempDir,
    port: String,
}

impl OwnPostgres {
    pub fn start() -> Self {
        let database = Self {
            folder: tempfile::tempdir().unwrap(),
            port: free_port().to_string(),
        };
        database.control("start");
        database
    }

    pub fn url(&self) -> String {
        format!("postgres://postgres@127.0.0.1:{}", self.port)
    }

    pub fn restart(&self) {
        self.control("restart");
    }

    /// `start`, `stop`, `up` or `restart`.
    pub fn control(&self, action: &str) {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../.ci/postgres");
        let mut command = Command::new("bash");
        command
            .args([script, action])
            .arg(self.folder.path())
            .arg(&self.port);
        assert!(command.status().unwrap().success());
    }

    /// What the statements print.
    pub fn ask(&self, statements: &str) -> String {
        let said = Command::new("psql")
            .args([&self.url(), "-qAtc", statements])
            .output()
            .unwrap();
        assert!(said.status.success(), "{said:?}");
        String::from_utf8(said.stdout).unwrap()
    }

    /// Stops the backends of its clients, and with `server` the process that takes new ones, until this is dropped.
    pub fn freeze(&self, server: bool) -> Frozen {
        let backends = "SELECT pid FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()";
        let mut pids: Vec<String> = self.ask(backends).lines().map(Into::into).collect();
        if server {
            let file =
                std::fs::read_to_string(self.folder.path().join("data/postmaster.pid")).unwrap();
            pids.extend(file.lines().next().map(Into::into));
        }
        let frozen = Frozen(pids);
        frozen.signal("STOP");
        frozen
    }
}

impl Drop for OwnPostgres {
    fn drop(&mut self) {
        self.control("stop");
    }
}

pub struct Frozen(Vec<String>);

impl Frozen {
    /// A backend may have ended by itself.
    fn signal(&self, signal: &str) {
        let kill = format!("kill -{signal} {} 2>/dev/null", self.0.join(" "));
        Command::new("sh").args(["-c", &kill]).status().unwrap();
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        self.signal("CONT");
    }
}
