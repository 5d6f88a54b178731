//! A run's writes. SQLite has one writer, so those that are waiting for it share a commit.

use std::collections::VecDeque;
use std::sync::Arc;

use handoff_runtime::internal::store::{Write, Written};
use handoff_runtime::{StoreError, StoreErrorKind};
use parking_lot::Mutex;
use sqlx::AnyConnection;
use tokio::sync::oneshot;

use crate::database::{Database, Fault, json, refuse, transact};
use crate::lease::Filing;
use crate::{content, ledger};

/// The most writes in one commit, which keeps the file locked against other processes.
const MAX_WRITES: usize = 64;

/// A run under one lease.
pub(crate) struct Author {
    pub run: String,
    pub token: String,
    pub filing: Filing,
}

struct Change {
    author: Arc<Author>,
    write: Write,
}

/// An answer that is dropped tells its writer to commit alone.
type Waiting = (Arc<Change>, oneshot::Sender<Result<Written, StoreError>>);

#[derive(Default)]
pub(crate) struct Queue {
    waiting: Mutex<VecDeque<Waiting>>,
    /// Whoever has it commits for all.
    turn: tokio::sync::Mutex<()>,
}

impl Database {
    /// Returns once the write is committed.
    pub(crate) async fn commit(
        &self,
        author: Arc<Author>,
        write: Write,
    ) -> Result<Written, StoreError> {
        let change = Arc::new(Change { author, write });
        if !self.is_postgres {
            let (sender, mut answer) = oneshot::channel();
            self.queue
                .waiting
                .lock()
                .push_back((change.clone(), sender));
            loop {
                tokio::select! {
                    biased;
                    answer = &mut answer => match answer {
                        Ok(written) => return written,
                        Err(_) => break,
                    },
                    _turn = self.queue.turn.lock() => self.commit_waiting().await,
                }
            }
        }
        transact!(self, |sql| change.apply(sql, self))
    }

    async fn commit_waiting(&self) {
        let (changes, mut answers): (Vec<_>, Vec<_>) =
            self.queue.take(MAX_WRITES).into_iter().unzip();
        if changes.is_empty() {
            return;
        }
        let (behind, mut has_begun) = (self.queue.waiting.lock().len(), false);
        let committed = transact!(self, |sql| async {
            has_begun = true;
            let mut all = Vec::with_capacity(changes.len());
            for change in &changes {
                all.push(change.apply(sql, self).await?);
            }
            Ok::<_, Fault>(all)
        });
        match committed {
            Ok(all) => answers
                .into_iter()
                .zip(all)
                .for_each(|(answer, written)| drop(answer.send(Ok(written)))),
            // The file cannot be had, and those behind have waited for it as long.
            Err(error) if !has_begun => {
                answers.extend(
                    self.queue
                        .take(behind)
                        .into_iter()
                        .map(|(_, answer)| answer),
                );
                answers
                    .into_iter()
                    .for_each(|answer| drop(answer.send(Err(error.clone()))));
            }
            // The fault may be one run's alone, such as a lost lease.
            Err(_) => drop(answers),
        }
    }
}

impl Queue {
    fn take(&self, most: usize) -> Vec<Waiting> {
        let mut waiting = self.waiting.lock();
        std::iter::from_fn(|| waiting.pop_front())
            .take(most)
            .collect()
    }
}

impl Change {
    async fn apply(&self, sql: &mut AnyConnection, database: &Database) -> Result<Written, Fault> {
        let (Author { run, token, filing }, write) = (&*self.author, &self.write);
        let fence = match &write.ending {
            None => sqlx::query(
                "UPDATE handoff_runs SET status = 'running', ending = '' WHERE id = $1 AND lease = $2",
            ),
            // The token stays, so that a commit that went through unseen can be made again.
            Some(_) => sqlx::query(
                "UPDATE handoff_runs SET driver = '', status = $3, summary = $4, ending = $5 WHERE id = $1 AND lease = $2",
            ),
        };
        let fence = write
            .ending
            .iter()
            .fold(fence.bind(run).bind(token), |fence, ending| {
                fence
                    .bind(ending.summary.status().as_str())
                    .bind(json(&ending.summary))
                    .bind(&ending.text)
            });
        if fence.execute(&mut *sql).await?.rows_affected() == 0 {
            let message = format!(
                "run `{run}` has been taken over by another process, so this one wrote no more"
            );
            return refuse(StoreErrorKind::Busy, message);
        }
        if let Some((source, request)) = &write.amended {
            content::keep_source(sql, database, source).await?;
            let amend =
                sqlx::query("UPDATE handoff_runs SET source = $2, request = $3 WHERE id = $1");
            amend
                .bind(run)
                .bind(&source.id)
                .bind(request)
                .execute(&mut *sql)
                .await?;
        }
        content::keep(sql, &filing.scope, &write.content).await?;
        content::tag(
            sql,
            run,
            filing.started,
            write
                .agents
                .iter()
                .map(|agent| content::agent_tag(agent))
                .collect(),
        )
        .await?;
        if let Some(history) = write
            .ending
            .as_ref()
            .and_then(|ending| ending.history.as_ref())
        {
            let turn = sqlx::query(
                "UPDATE handoff_sessions SET history = $3 WHERE scope = $1 AND run = $2",
            );
            turn.bind(&filing.scope)
                .bind(run)
                .bind(history)
                .execute(&mut *sql)
                .await?;
        }
        let (written, begun) = ledger::apply(sql, run, write.ledger.as_ref()).await?;
        content::keep_rows(sql, run, write.rows.iter().chain(begun).collect()).await?;
        Ok(written)
    }
}
