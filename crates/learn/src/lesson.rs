//! Labelled requests, and how many of them are learned from.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

/// The longest request that is learned from. An embedder reads little more.
pub const MAX_TEXT_BYTES: usize = 2000;
/// A fit takes memory by the square of this, and time by its cube.
const MAX_TEXTS: usize = 5000;
const MAX_LESSONS: usize = 10_000;
/// The most lessons of one text.
const MAX_REPEATS: usize = 20;

/// A request, and where it belongs.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Lesson {
    /// As [`plain`] gives it.
    pub text: String,
    /// Nothing if the model has more to do than to choose: to answer, call a tool or fill a payload.
    pub to: Option<String>,
    /// Who says so.
    pub teacher: Teacher,
    /// What else bore on the choice.
    #[serde(default, skip_serializing_if = "Situation::is_plain")]
    pub situation: Situation,
    /// The run that it is from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<String>,
    /// That run's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<String>,
}

/// Where a lesson's label is from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Teacher {
    /// A description or an example in the topology.
    Author,
    /// A file of cases.
    Case,
    /// The model, where the router left the choice to it.
    Model,
    /// The model, for one of the few requests that the router was sure of and put to it all the same.
    Audit,
    /// A correction.
    Person,
}

/// What a model knew besides the request. Trust that is earned in one situation does not carry over to another.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Situation {
    /// The agents that had said or done something since the request.
    pub after: Vec<String>,
    /// The targets whose edges were closed.
    pub closed: Vec<String>,
}

/// Some lessons, few enough to fit. Those that are added first have their place.
#[derive(Default)]
pub struct Sample {
    lessons: Vec<Lesson>,
    repeats: HashMap<String, usize>,
}

/// The start of a text, with single spaces between its words.
pub fn plain(text: &str) -> String {
    let text = text.trim_start();
    let start = &text[..text.floor_char_boundary(MAX_TEXT_BYTES)];
    Vec::from_iter(start.split_whitespace()).join(" ")
}

impl Lesson {
    /// One that is from no run.
    pub fn new(text: &str, to: Option<&str>, teacher: Teacher) -> Self {
        Self {
            text: plain(text),
            to: to.map(Into::into),
            teacher,
            situation: Situation::default(),
            run: None,
            owner: None,
        }
    }
}

impl Teacher {
    /// Whether its lessons are a fair sample of requests. Examples are made up, and only mistakes are corrected.
    pub(crate) fn is_evidence(self) -> bool {
        matches!(self, Self::Case | Self::Model | Self::Audit)
    }

    pub(crate) fn is_model(self) -> bool {
        matches!(self, Self::Model | Self::Audit)
    }
}

impl Situation {
    fn is_plain(&self) -> bool {
        *self == Self::default()
    }
}

impl Sample {
    /// How many more lessons are sure to have room.
    pub fn room(&self) -> usize {
        (MAX_TEXTS - self.repeats.len()).min(MAX_LESSONS - self.lessons.len())
    }

    /// Adds them for as long as there is room.
    pub fn add(&mut self, lessons: impl IntoIterator<Item = Lesson>) {
        for lesson in lessons {
            if self.room() == 0 {
                return;
            }
            let repeats = self.repeats.entry(lesson.text.clone()).or_default();
            if *repeats < MAX_REPEATS {
                *repeats += 1;
                self.lessons.push(lesson);
            }
        }
    }

    /// Every text that needs a vector, once.
    pub fn texts(&self) -> Vec<String> {
        let mut texts = Vec::from_iter(self.repeats.keys().cloned());
        texts.sort_unstable();
        texts
    }

    /// In the order in which they were added.
    pub fn into_lessons(self) -> Vec<Lesson> {
        self.lessons
    }
}
