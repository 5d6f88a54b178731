//! Signals between processes, by PostgreSQL's `NOTIFY` and `LISTEN`.
//!
//! They are sent after a commit and not in it, since a transaction that notifies takes a lock that all others which
//! notify wait for.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Once};
use std::time::Duration;

use parking_lot::Mutex;
use sqlx::postgres::{PgConnectOptions, PgListener, PgPoolOptions};
use sqlx::{ConnectOptions, Executor, PgConnection, Row};
use tokio::time::{sleep, timeout};

use super::Signals;
use crate::database::{Database, Patience, transact};
use crate::sql::{ACQUIRE_TIME, Connections, statement};

const CHANNEL: &str = "handoff";
/// A process sends no more often than this.
const SEND_EVERY: Duration = Duration::from_millis(50);
/// So many marks fit the 8,000 bytes of one notification.
const MAX_MARKS: usize = 400;
const RECONNECT_AFTER: Duration = Duration::from_secs(1);

pub(super) struct Relay {
    unsent: Mutex<HashSet<String>>,
    has_sender: AtomicBool,
    listener: Once,
}

impl Default for Relay {
    fn default() -> Self {
        Self {
            unsent: Mutex::default(),
            has_sender: AtomicBool::new(false),
            listener: Once::new(),
        }
    }
}

pub(super) fn send_soon(database: &Arc<Database>, mark: String) {
    if !database.connections.is_postgres() {
        return;
    }
    let relay = &database.signals.relay;
    let mut unsent = relay.unsent.lock();
    unsent.insert(mark);
    if !relay.has_sender.swap(true, Ordering::Relaxed) {
        tokio::spawn(send_until_quiet(database.clone()));
    }
}

async fn send_until_quiet(database: Arc<Database>) {
    let relay = &database.signals.relay;
    loop {
        send_waiting(&database).await;
        sleep(SEND_EVERY).await;

        let unsent = relay.unsent.lock();
        if unsent.is_empty() {
            return relay.has_sender.store(false, Ordering::Relaxed);
        }
    }
}

pub(super) async fn send_waiting(database: &Database) {
    let marks: Vec<String> = database.signals.relay.unsent.lock().drain().collect();
    for marks in marks.chunks(MAX_MARKS) {
        let payload = marks.join(" ");
        let notify = || {
            statement("SELECT pg_notify($1, $2)")
                .text(CHANNEL)
                .text(&payload)
        };
        let _ = transact!(database, Write, Patience::Once, |sql| notify().execute(sql));
    }
}

/// A process opens its connection for listening when it first follows a run.
pub(super) fn start_listening(database: &Database) {
    let Connections::Postgres(pools) = &database.connections else {
        return;
    };
    database.signals.relay.listener.call_once(|| {
        let listening = keep_listening(pools.options.clone(), database.signals.clone());
        tokio::spawn(database.closed.clone().run_until_cancelled_owned(listening));
    });
}

async fn keep_listening(options: PgConnectOptions, signals: Arc<Signals>) {
    loop {
        match timeout(ACQUIRE_TIME, has_sessions(&options)).await {
            Ok(Ok(false)) => return,
            Ok(Ok(true)) => {
                let _ = listen(&options, &signals).await;
                signals.is_listening.store(false, Ordering::Relaxed);
            }
            Ok(Err(_)) | Err(_) => {}
        }
        sleep(RECONNECT_AFTER).await;
    }
}

/// Until the connection is lost.
async fn listen(options: &PgConnectOptions, signals: &Signals) -> sqlx::Result<()> {
    let pool = PgPoolOptions::new()
        .max_connections(1)
        .acquire_timeout(ACQUIRE_TIME)
        .connect_lazy_with(options.clone());
    let mut listener = PgListener::connect_with(&pool).await?;
    listener.eager_reconnect(false);
    listener.listen(CHANNEL).await?;
    signals.is_listening.store(true, Ordering::Relaxed);

    while let Some(notification) = listener.try_recv().await? {
        for mark in notification.payload().split(' ') {
            signals.wake(mark);
        }
    }
    Ok(())
}

/// Whether each connection has a server of its own. Behind a pooler in transaction mode none does, and a `LISTEN` would
/// stay on a server that goes to other clients.
async fn has_sessions(options: &PgConnectOptions) -> sqlx::Result<bool> {
    let mut first = options.connect().await?;
    let mut second = options.connect().await?;
    let servers = [server_of(&mut first).await?, server_of(&mut second).await?];
    let again = [server_of(&mut second).await?, server_of(&mut first).await?];
    Ok(servers[0] != servers[1] && servers == [again[1], again[0]])
}

async fn server_of(connection: &mut PgConnection) -> sqlx::Result<i32> {
    connection
        .fetch_one("SELECT pg_backend_pid()")
        .await?
        .try_get(0)
}
