//! The last write of a drive, which gives the lease up.

use super::backend::{NewHistory, RunEnd, Write};
use super::format::run::{StoredEnding, StoredHistory};
use super::{Journal, OnChange, RunStatus, RunSummary, State, SummaryFields, milliseconds};
use crate::base::stop::Stop;
use crate::conversation::history::History;
use crate::report::Report;

impl Journal {
    /// Leaves the run for a worker to take, which is to meet any change of topology as `on_change` says.
    pub(crate) async fn queue(&self, on_change: Option<OnChange>) -> Result<(), Stop> {
        if let Some(amendment) = &mut self.state.lock().amendment {
            amendment.request.on_change = on_change;
        }
        let summary = RunSummary(SummaryFields {
            status: RunStatus::Queued,
            stop_kind: None,
            ..self.summary.0.clone()
        });
        let ending = RunEnd {
            summary,
            text: String::new(),
            history: None,
        };
        self.send_ending(ending).await
    }

    /// Stores how the run ended, and any history that its session is to have from now on.
    pub(crate) async fn end(&self, report: &Report, history: Option<History>) -> Result<(), Stop> {
        let ending = self.ending_of(report, history);
        self.send_ending(ending).await
    }

    /// The write that [`Self::end`] would make for a run that did not complete, for whoever has the lease.
    pub(crate) fn into_closing_write(self, report: &Report) -> Write {
        let ending = self.ending_of(report, None);
        Write {
            content: self.state.into_inner().contents.unsent,
            ending: Some(Box::new(ending)),
            ..Write::default()
        }
    }

    fn ending_of(&self, report: &Report, history: Option<History>) -> RunEnd {
        let mut fields = SummaryFields {
            status: report.status().into(),
            time_ms: milliseconds(self.elapsed()),
            path: report.path().clone(),
            stop_kind: report.stop().map(Stop::kind),
            usage: report.usage(),
            usage_by_agent: report
                .usage_by_agent()
                .map(|(agent, usage)| (agent.into(), usage))
                .collect(),
            ..self.summary.0.clone()
        };
        fields.count_edges(report.handoffs().iter());

        let State {
            contents,
            usage_by_model,
            version,
            ..
        } = &mut *self.state.lock();
        fields.usage_by_model.clone_from(usage_by_model);

        if version.is_some() {
            fields.topology_version.clone_from(version);
        }

        let history = history.map(|history| {
            if report.turn().shortening.is_none() {
                let text = StoredHistory::pack(&history, contents);
                return NewHistory {
                    text,
                    new_era: None,
                };
            }
            let mut of_new_era = contents.afresh();
            NewHistory {
                text: StoredHistory::pack(&history, &mut of_new_era),
                new_era: Some(of_new_era.unsent),
            }
        });
        RunEnd {
            summary: RunSummary(fields),
            text: StoredEnding::pack(report, contents),
            history,
        }
    }

    async fn send_ending(&self, ending: RunEnd) -> Result<(), Stop> {
        let ending = Some(Box::new(ending));
        self.send(|write| write.ending = ending).await?;
        Ok(())
    }
}
