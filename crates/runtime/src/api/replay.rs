//! A replay: the run over its record alone, compared with how it ended.

use crate::base::content::cut;
use crate::base::stop::{Stop, StopKind};
use crate::conversation::outputs::Output;
use crate::effects::StoredRun;
use crate::flow::{Beginning, Branch};

/// How much of two answers is quoted where they differ.
const QUOTED_BYTES: usize = 120;

/// The recorded ending if the run comes to it again, and else the first difference.
pub(super) async fn replay(
    branch: &mut Branch<'_>,
    beginning: Beginning,
    stored: &StoredRun,
) -> Result<Option<Output>, Stop> {
    let result = branch.run(beginning).await;
    stored.check_matches()?;

    let Some(then) = stored.last_ending() else {
        return match result {
            Err(stop) if stop.is_unrecorded() => {
                let message = "the record ends here, where the run was cut off; resume it";
                Err(Stop::new(StopKind::Cancelled, message))
            }
            result => result,
        };
    };

    let difference = match (result, then.stop()) {
        // What ended the run there, such as a cap or a provider's failure, is not in its rows.
        (Err(now), Some(stop)) if now.waits() => {
            return Err(stop.clone().with_pending(then.pending()));
        }
        // What a sub-call awaits is known only to code that runs.
        (Err(now), Some(stop)) if now.kind() == stop.kind() => {
            return Err(now.with_pending(then.pending()));
        }
        (Err(now), _) if now.is_unrecorded() => now.to_string(),
        (Err(now), _) => format!("the run now ends as `{}` ({now})", now.kind()),
        (Ok(_), Some(then)) => {
            format!("the run now completes, where it ended as `{}`", then.kind())
        }
        (Ok(Some(now)), None) if *now.text != *then.output() => format!(
            "the answer is now `{}`, where it was `{}`",
            cut(&now.text, QUOTED_BYTES),
            cut(then.output(), QUOTED_BYTES)
        ),
        (Ok(output), None) => return Ok(output),
    };
    Err(stored.ends_differently(&difference))
}
