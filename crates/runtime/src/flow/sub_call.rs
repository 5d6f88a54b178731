//! A delegate that a tool or a hook runs. It is shown its input alone, and goes along its edge as any other does.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use handoff_graph::{EdgeId, EdgeKind};
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::Branch;
use super::branch::Finished;
use super::edges::{Choice, Offer, payload_in};
use crate::base::content::Part;
use crate::base::stop::Stop;
use crate::conversation::Conversation;
use crate::conversation::outputs::Outputs;
use crate::effects::{EdgePermit, Effects, SubCall, SubCallEnd};
use crate::report::ChosenBy;
use crate::team::context::Context;
use crate::team::scratch::SubCallAnswer;

/// Runs it on a task of its own, which ends when the future is dropped.
pub(crate) fn run_sub_call(
    effects: Effects,
    context: Context,
    call: SubCall,
) -> BoxFuture<'static, SubCallEnd> {
    let task = tokio::spawn(async move {
        let request = vec![Part::text(&call.input)];
        let mut conversation = Conversation::new(Vec::new(), request, context.state, false);
        conversation.outputs = Outputs::over(context.outputs);
        conversation.item = context.item;

        let plan = effects.plan().clone();
        let mut branch = Branch::first(&plan, effects, conversation, context.depth);
        branch.position.is_last = false;
        branch.position.iteration = context.iteration;
        // Its caller is asked once more, as a rule.
        branch.position.calls_owed = 1;

        let answer = answer_of(&mut branch, &call).await;
        (answer, branch.finish(Ok(None)))
    });
    let end = AbortOnDropHandle::new(task).map(|joined| {
        let (answer, finished) =
            joined.unwrap_or_else(|failure| (Ok(Ok(String::new())), Finished::lost(failure)));
        SubCallEnd {
            answer: finished.result.and(answer),
            revision: finished.revision,
            outputs: finished.outputs,
            tally: finished.tally,
        }
    });
    end.boxed()
}

async fn answer_of(branch: &mut Branch<'_>, call: &SubCall) -> Result<SubCallAnswer, Stop> {
    let choice = match edge_for(branch, call) {
        Ok((id, arguments)) => choose(branch, id, &arguments).await?,
        Err(why) => Err(why),
    };
    let choice = match choice {
        Ok(choice) => choice,
        Err(why) => {
            return Ok(Err(format!(
                "`{}` did not run `{}`: {why}",
                branch.agent(),
                call.agent
            )));
        }
    };
    let output = branch.run_delegate(choice).await?;
    Ok(Ok(output
        .map(|output| output.text.to_string())
        .unwrap_or_default()))
}

/// The edge, and the arguments that its rules see.
fn edge_for(branch: &Branch<'_>, call: &SubCall) -> Result<(EdgeId, Value), String> {
    if branch.effects.is_probing() {
        return Err("this is a test of routing alone".into());
    }
    if call.input.trim().is_empty() {
        return Err("the input is empty".into());
    }
    let graph = branch.plan.graph();
    let (id, edge) = graph
        .find(branch.agent())
        .into_iter()
        .flat_map(|source| graph.edges_from(source))
        .find(|(_, edge)| {
            edge.kind == EdgeKind::Delegate && *graph.node(edge.to).name == *call.agent
        })
        .ok_or("it has no such delegate; give it an edge with `returns` or `for_code`")?;

    let Some(schema) = &edge.data.rules.payload else {
        return Ok((id, json!({"input": call.input})));
    };
    let payload = serde_json::from_str(&call.input).map_err(|error| error.to_string());
    let checked = payload.and_then(|payload| schema.check(&payload).map(|()| (id, payload)));
    checked.map_err(|why| format!("the input must be the edge's payload, in JSON: {why}"))
}

/// The choice of the edge, unless one of its rules or a person keeps it from being taken.
async fn choose(
    branch: &mut Branch<'_>,
    id: EdgeId,
    arguments: &Value,
) -> Result<Result<Box<Choice>, String>, Stop> {
    if let Some(why) = branch.why_closed(id).await? {
        return Ok(Err(format!("the edge is closed by its `{}`", why.as_str())));
    }
    let graph = branch.plan.graph();
    let context = branch
        .evaluator()
        .step_for_call(&graph.node(graph.edge(id).to).name);
    let approval = match branch.use_edge(id, &context, arguments).await? {
        EdgePermit::Granted(approval) => approval,
        EdgePermit::Rejected(decision) => return Ok(Err(decision.refusal("not transferred"))),
        EdgePermit::UsedUp => return Ok(Err("the edge is closed by its `max`".into())),
    };

    let mut choice =
        Choice::new(id, ChosenBy::Code, Offer(vec![(id, None)])).after(approval.as_deref());
    if let Some(schema) = &branch.plan.graph().edge(id).data.rules.payload {
        let edited = approval.as_ref().and_then(|approval| approval.arguments());
        match payload_in(edited.unwrap_or(arguments), schema) {
            Ok(payload) => choice.payload = Some(Arc::new(payload)),
            Err(why) => return Ok(Err(why)),
        }
    }
    Ok(Ok(choice))
}
