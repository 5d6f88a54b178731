//! From the first branch's ending to the report, in the store too.

use std::sync::Arc;

use handoff_graph::NodeId;
use tokio::time::Instant;

use super::branch::Branch;
use crate::base::Name;
use crate::base::amount::Totals;
use crate::base::stop::Stop;
use crate::conversation::outputs::Output;
use crate::conversation::transcript::History;
use crate::journal::Stage;
use crate::observe::{self, Measurement};
use crate::report::RunError;
use crate::report::{Path, Report, ReportFields, Status};
use crate::team::topology::NextTurn;

pub(super) struct Ending {
    pub start: NodeId,
    /// How many entries are of earlier turns.
    pub earlier: usize,
    pub trace_id: Option<String>,
    pub started: Instant,
    /// It was neither refused nor a replay, so the store must learn how it ended.
    pub is_driven: bool,
}

impl Branch {
    pub(super) async fn end(
        mut self,
        result: Result<Option<Output>, Stop>,
        ending: Ending,
    ) -> Result<Report, RunError> {
        let mut report = self.report(result, &ending);
        match self.journal() {
            Some(journal) if ending.is_driven => {
                // An answer or a question that the store does not have cannot be built on. A resume gives it for free.
                if let (Err(stop), Status::Completed | Status::Paused) =
                    (journal.end(&report, &self.entries).await, report.status())
                {
                    let fields = ReportFields {
                        status: Status::Failed,
                        output: None,
                        pending: Vec::new(),
                        stop: Some(stop),
                        ..(*report.0).clone()
                    };
                    report = Report(Arc::new(fields));
                }
            }
            Some(journal) => journal.release().await,
            None => {}
        }
        observe::end_run(&self.span, &report);
        if self
            .journal()
            .is_none_or(|journal| journal.stage() != Stage::Replaying)
        {
            observe::measure(|take| {
                take(Measurement::Agent {
                    operation: "invoke_workflow",
                    name: self.run.plan.topology.name(),
                    time: ending.started.elapsed(),
                    error: report.stop().map(|stop| stop.kind().as_str()),
                });
                report
                    .stop()
                    .into_iter()
                    .for_each(|stop| take(Measurement::Stop(stop)));
            });
        }
        report.into_ending()
    }

    fn report(&mut self, result: Result<Option<Output>, Stop>, ending: &Ending) -> Report {
        let (output, stop) = result.map_or_else(|stop| (None, Some(stop)), |output| (output, None));
        let (topology, log) = (&self.run.plan.topology, std::mem::take(&mut self.log));
        let next = Some(self.reached.unwrap_or(ending.start)).filter(|&next| {
            topology.next_turn() == NextTurn::Active && next != topology.graph().entry()
        });
        let next = next.map(|next| topology.graph().node(next).name.clone());
        Report(Arc::new(ReportFields {
            run_id: self.run.facts.id.clone(),
            trace_id: ending.trace_id.clone(),
            status: Status::of(stop.as_ref()),
            agent: output
                .as_ref()
                .map(|output| output.agent.clone())
                .or_else(|| stop.as_ref()?.agent().map(Name::from)),
            output: stop
                .is_none()
                .then(|| output.map(|output| output.text).unwrap_or_default()),
            path: Path(log.path),
            handoffs: log.handoffs,
            outputs: self
                .outputs
                .own
                .iter()
                .map(|(name, output)| (name.clone(), output.text.clone()))
                .collect(),
            usage: log.by_agent.values().copied().sum(),
            usage_by_agent: log.by_agent,
            degraded: log.degraded,
            errors: log.errors,
            citations: log.citations,
            artefacts: self.outputs.artefacts(),
            pending: stop
                .as_ref()
                .map(|stop| stop.pending().to_vec())
                .unwrap_or_default(),
            stop,
            turn: History::of(self.entries.split_off(ending.earlier), next),
            priced: Totals(self.run.account.spent()).cost(),
        }))
    }
}
