//! An effect's place in a run. It comes from the run's structure, and not from when the effect happened.
//!
//! Keys are a stored format, and idempotency keys are made of them. So a new kind of effect hangs a suffix on a key
//! that exists, and never takes a number of its own.

use std::fmt;

use crate::base::Name;

const BEFORE: char = '<';
const AFTER: char = '>';

/// The branch, named by the steps, positions and passes that lead to it, and the step within it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Key {
    pub branch: Name,
    step: u32,
}

impl Key {
    /// The key of the step after this one. Only `effects` may ask, since each number taken shifts all later ones.
    pub(crate) fn following(&self) -> Self {
        Self {
            branch: self.branch.clone(),
            step: self.step + 1,
        }
    }

    /// The step that a row of this branch, or of any branch under it, is at or under.
    pub(crate) fn step_of(&self, row: &str) -> Option<Self> {
        let rest = row.strip_prefix(&*self.branch)?;
        let digits = rest.split(|c: char| !c.is_ascii_digit()).next()?;
        Some(self.at_step(digits.parse().ok()?))
    }

    /// The step that a row is at, in its own branch.
    pub(crate) fn of_row(row: &str) -> Self {
        let start = Self {
            branch: branch_of(row).into(),
            step: 0,
        };
        start.step_of(row).unwrap_or(start)
    }

    /// Its number in its branch.
    pub(crate) fn step(&self) -> u32 {
        self.step
    }

    /// Another step of the same branch, for reading a record.
    pub(crate) fn at_step(&self, step: u32) -> Self {
        Self {
            branch: self.branch.clone(),
            step,
        }
    }

    /// The keys of a branch that starts here, for the child at `position` in the given pass.
    pub(crate) fn branch(&self, position: usize, pass: u32) -> Self {
        Self {
            branch: format!("{self}.{position}.{pass}/").into(),
            step: 0,
        }
    }

    /// The keys of the one branch that starts here: a delegate's, or that of a router's calls to its embedder.
    pub(crate) fn only_branch(&self) -> Self {
        self.branch(0, 0)
    }

    /// The key of the closure that says whether the handoff here needs approval.
    pub(crate) fn approval_test(&self) -> Self {
        self.branch(0, 1)
    }

    /// The keys of the sub-calls of the tool here hang on this one.
    pub(crate) fn inside_tool(&self) -> Self {
        self.branch(0, 2)
    }

    /// The key of something that comes before the effect of this step, such as its hooks.
    pub(crate) fn before(&self, name: &str) -> Self {
        Self {
            branch: format!("{self}{BEFORE}{name}/").into(),
            step: 0,
        }
    }

    /// The key of something that follows it.
    pub(crate) fn after(&self, name: &str) -> Self {
        Self {
            branch: format!("{self}{AFTER}{name}/").into(),
            step: 0,
        }
    }

    /// Whether it is the run's very first step.
    pub(crate) fn is_first(&self) -> bool {
        self.step == 1 && self.branch.is_empty()
    }

    /// Whether a row is at or under any later step of this branch.
    pub(crate) fn is_passed_by(&self, row: &str) -> bool {
        let last = Self {
            branch: self.branch.clone(),
            step: u32::MAX,
        };
        self.leads_to(&last, row)
    }

    /// Whether a row is at or under a step of this branch that comes after this key, up to `last`.
    pub(crate) fn leads_to(&self, last: &Self, row: &str) -> bool {
        let step = row
            .strip_prefix(&*self.branch)
            .and_then(|rest| in_order(rest).0.first().copied());
        step.is_some_and(|step| (u64::from(self.step) + 1..=last.step.into()).contains(&step))
    }

    /// Whether a row is at a later step of this same branch.
    pub(crate) fn is_before(&self, row: &str) -> bool {
        let Some(rest) = row.strip_prefix(&*self.branch) else {
            return false;
        };
        !rest.contains('/')
            && in_order(rest)
                .0
                .first()
                .is_some_and(|&step| step > self.step.into())
    }

    /// The row of one attempt at the call or tool here, from 1.
    pub(crate) fn attempt(&self, number: u32) -> String {
        format!("{self}#{number}")
    }

    /// The row of the question that a person was asked about this step, or about one attempt at it.
    pub(crate) fn question(&self, attempt: Option<u32>) -> String {
        match attempt {
            Some(number) => format!("{self}#{number}?"),
            None => format!("{self}?"),
        }
    }

    /// The row of that question when it is asked anew, after this many changes of topology.
    pub(crate) fn question_anew(&self, attempt: Option<u32>, generation: u32) -> String {
        self.question(attempt)
            .replace('?', &format!("~{generation}?"))
    }
}

/// The row that says how the tool was defined when the question of this row was asked.
pub(crate) fn definition_of(question: &str) -> String {
    format!("{question}?")
}

/// What the keys of the guardrails on a request, an answer and a question are named.
pub(crate) const OF_REQUEST: &str = "request";
pub(crate) const OF_ANSWER: &str = "output";
pub(crate) const OF_QUESTION: &str = "question";

pub(crate) fn is_in_guardrail(row: &str) -> bool {
    let mut words = row.split([BEFORE, AFTER, '/']);
    words.any(|word| [OF_REQUEST, OF_ANSWER, OF_QUESTION].contains(&word))
}

/// What the branch that restates a run's answer hangs under.
pub(crate) const OF_RESTATEMENT: &str = "restate";

pub(crate) fn is_in_restatement(row: &str) -> bool {
    row.split([AFTER, '/']).any(|word| word == OF_RESTATEMENT)
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.branch, self.step)
    }
}

/// Sorts rows as a run with no concurrency would have written them.
pub(crate) fn in_order(row: &str) -> (Vec<u64>, bool) {
    let mut numbers = Vec::new();
    for piece in row.split_inclusive(|c: char| !c.is_ascii_digit()) {
        let digits = piece.trim_end_matches(|c: char| !c.is_ascii_digit());
        numbers.extend(digits.parse::<u64>().ok());
        match piece.chars().next_back() {
            Some(BEFORE) => numbers.push(0),
            Some(AFTER) => numbers.push(u64::MAX),
            _ => {}
        }
    }
    (numbers, row.ends_with('?'))
}

/// The branch that a row is in.
pub(crate) fn branch_of(row: &str) -> &str {
    &row[..row.rfind('/').map_or(0, |slash| slash + 1)]
}
