use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use handoff_runtime::testing::ScriptedModel;
use handoff_runtime::{
    Agent, Limits, Reply, Runtime, RuntimeBuilder, ToolCall, ToolConfig, Topology, tool,
};
use handoff_store::Store;
use serde_json::{Map, Value};
use sqlx::{AnyConnection, AssertSqlSafe, Connection};

/// An empty store. Each `open` stands for another process.
pub struct Place {
    pub address: String,
    /// Where stores are opened, if not at the address itself.
    pooler: Option<String>,
    _folder: Option<tempfile::TempDir>,
}

impl Place {
    pub fn sqlite() -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self {
            address: folder.path().join("runs.db").to_str().unwrap().into(),
            pooler: None,
            _folder: Some(folder),
        }
    }

    pub async fn postgres() -> Self {
        let server =
            std::env::var("HANDOFF_TEST_POSTGRES_URL").expect("run this through .ci/components");
        let (server, name) = (
            Self {
                address: server,
                pooler: None,
                _folder: None,
            },
            format!("t{}", uuid::Uuid::now_v7().simple()),
        );
        server.execute(&format!("CREATE DATABASE {name}")).await;
        Self {
            address: format!("{}/{name}", server.address),
            pooler: None,
            _folder: None,
        }
    }

    pub async fn pooled() -> Self {
        let pooler =
            std::env::var("HANDOFF_TEST_PGBOUNCER_URL").expect("run this through .ci/components");
        let mut place = Self::postgres().await;
        let (_, database) = place.address.rsplit_once('/').unwrap();
        place.pooler = Some(format!("{pooler}/{database}"));
        place
    }

    pub async fn open(&self) -> Store {
        Store::open(self.pooler.as_ref().unwrap_or(&self.address))
            .await
            .unwrap()
    }

    /// Keeps everyone from writing, heartbeats too, until the connection is closed.
    pub async fn lock(&self) -> AnyConnection {
        let lock = match self.address.contains("://") {
            true => "BEGIN; LOCK TABLE handoff_runs, handoff_drivers IN EXCLUSIVE MODE",
            false => "BEGIN IMMEDIATE",
        };
        let mut sql = self.connect().await;
        sqlx::raw_sql(lock).execute(&mut sql).await.unwrap();
        sql
    }

    pub async fn count(&self, table: &str) -> i64 {
        let count = sqlx::query_scalar(AssertSqlSafe(format!("SELECT count(*) FROM {table}")));
        count.fetch_one(&mut self.connect().await).await.unwrap()
    }

    pub async fn connect(&self) -> AnyConnection {
        sqlx::any::install_default_drivers();
        let scheme = if self.address.contains("://") {
            ""
        } else {
            "sqlite:"
        };
        AnyConnection::connect(&format!("{scheme}{}", self.address))
            .await
            .unwrap()
    }

    pub async fn execute(&self, statement: &str) {
        let mut sql = self.connect().await;
        sqlx::raw_sql(AssertSqlSafe(statement))
            .execute(&mut sql)
            .await
            .unwrap();
        sql.close().await.unwrap();
    }

    /// Every text in the tables that hold content.
    pub async fn content(&self) -> String {
        let read = "SELECT body FROM handoff_steps UNION ALL SELECT scope || body FROM handoff_pieces \
            UNION ALL SELECT body FROM handoff_blobs UNION ALL SELECT body FROM handoff_decisions \
            UNION ALL SELECT summary || body FROM handoff_routers UNION ALL SELECT body FROM handoff_corrections \
            UNION ALL SELECT tag FROM handoff_tags UNION ALL SELECT scope FROM handoff_sessions \
            UNION ALL SELECT session || summary || request || history || ending FROM handoff_runs";
        sqlx::query_scalar::<_, String>(read)
            .fetch_all(&mut self.connect().await)
            .await
            .unwrap()
            .concat()
    }

    /// Has every process look dead until its next heartbeat, and its leases for good.
    pub async fn expire_leases(&self) {
        self.execute("UPDATE handoff_runs SET driver = 'dead' WHERE driver <> ''")
            .await;
    }

    /// A runtime in a new process.
    pub async fn runtime(
        &self,
        agents: impl IntoIterator<Item = Agent>,
        model: &ScriptedModel,
    ) -> Runtime {
        self.capped(agents, model, Limits::new()).await
    }

    pub async fn capped(
        &self,
        agents: impl IntoIterator<Item = Agent>,
        model: &ScriptedModel,
        limits: Limits,
    ) -> Runtime {
        builder(agents)
            .model(model.clone())
            .limits(limits)
            .store(self.open().await)
            .build()
            .unwrap()
    }
}

pub fn builder(agents: impl IntoIterator<Item = Agent>) -> RuntimeBuilder {
    Runtime::builder(Topology::builder().agents(agents).build().unwrap())
}

pub fn agent(name: &str) -> Agent {
    Agent::new(name, format!("Does the work of {name}."))
}

pub fn calls(calls: &[(&str, &str)]) -> Reply {
    Reply::default().with_calls(
        calls
            .iter()
            .map(|(name, arguments)| ToolCall::new("id", *name, *arguments)),
    )
}

/// A model whose every agent says its own name.
pub fn naming() -> ScriptedModel {
    ScriptedModel::new().otherwise(|request| Ok(Reply::new(request.agent())))
}

#[derive(Clone, Default)]
pub struct Count(Arc<AtomicU32>);

impl Count {
    pub fn get(&self) -> u32 {
        self.0.load(Ordering::SeqCst)
    }

    pub fn add(&self) -> u32 {
        self.0.fetch_add(1, Ordering::SeqCst) + 1
    }

    /// A tool that counts its runs here, and hangs in the first `hangs` of them.
    pub fn tool(&self, name: &str, hangs: u32) -> ToolConfig {
        let count = self.clone();
        tool(name, "A tool.", move |_, _: Map<String, Value>| {
            let hangs = count.add() <= hangs;
            async move {
                if hangs {
                    std::future::pending().await
                } else {
                    Ok("done")
                }
            }
        })
    }
}

pub async fn until(mut holds: impl AsyncFnMut() -> bool) {
    for _ in 0..6000 {
        if holds().await {
            return;
        }
        tokio::time::sleep(std::time::Duration::from_millis(5)).await;
    }
    panic!("it never happened");
}

#[track_caller]
pub fn assert_says(text: impl ToString, words: &str) {
    assert!(
        text.to_string().contains(words),
        "`{words}` is missing from: {}",
        text.to_string()
    );
}
