//! Reasoning that a model writes at the start of its text, between tags such as `<think>` and `</think>`.

/// How model families open and close a block of reasoning.
const TAGS: [(&str, &str); 6] = [
    ("<think>", "</think>"),
    ("<thinking>", "</thinking>"),
    ("<thought>", "</thought>"),
    ("<seed:think>", "</seed:think>"),
    ("[THINK]", "[/THINK]"),
    ("◁think▷", "◁/think▷"),
];

/// Bedrock gives the reasoning of gpt-oss so. Other models write this tag because a prompt asks for it.
const GPT_OSS_TAGS: (&str, &str) = ("<reasoning>", "</reasoning>");

/// Takes leading blocks of reasoning out of a text that comes in pieces.
pub(crate) struct ThoughtFilter {
    is_gpt_oss: bool,
    stage: Stage,
    /// Text that may be the start of a tag.
    withheld: String,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Start,
    Thinking { until: &'static str },
    AfterThought,
    Answer,
}

impl ThoughtFilter {
    pub(crate) fn new(model: &str) -> Self {
        Self {
            is_gpt_oss: model.contains("gpt-oss"),
            stage: Stage::Start,
            withheld: String::new(),
        }
    }

    /// Takes the next piece, and gives `show` what is now known to be answer.
    pub(crate) fn push(&mut self, piece: &str, show: impl FnOnce(&str)) {
        if self.stage == Stage::Answer {
            return show(piece);
        }
        self.withheld.push_str(piece);
        while self.advance() {}
        if self.stage == Stage::Answer {
            show(&std::mem::take(&mut self.withheld));
        }
    }

    /// Moves past one tag, if the withheld text has all of it.
    fn advance(&mut self) -> bool {
        match self.stage {
            Stage::Answer => false,
            Stage::Thinking { until } => self.find_close(until),
            Stage::Start | Stage::AfterThought => self.find_open(),
        }
    }

    fn find_open(&mut self) -> bool {
        let text = self.withheld.trim_start();
        let blank = self.withheld.len() - text.len();
        let mut tags = TAGS
            .into_iter()
            .chain(self.is_gpt_oss.then_some(GPT_OSS_TAGS));

        if let Some((open, close)) = tags.clone().find(|(open, _)| text.starts_with(open)) {
            self.withheld.drain(..blank + open.len());
            self.stage = Stage::Thinking { until: close };
            return true;
        }
        if !tags.any(|(open, _)| open.starts_with(text)) {
            if self.stage == Stage::AfterThought {
                self.withheld.drain(..blank);
            }
            self.stage = Stage::Answer;
        }
        false
    }

    fn find_close(&mut self, close: &str) -> bool {
        let Some(at) = self.withheld.find(close) else {
            let settled = self.withheld.len().saturating_sub(close.len());
            self.withheld
                .drain(..self.withheld.floor_char_boundary(settled));
            return false;
        };
        self.withheld.drain(..at + close.len());
        self.stage = Stage::AfterThought;
        true
    }

    /// A whole text without its leading reasoning. A block that never closes leaves nothing.
    pub(crate) fn answer_in<'a>(model: &str, text: &'a str) -> &'a str {
        // Most texts begin with a word, and no tag does.
        if text.starts_with(char::is_alphanumeric) {
            return text;
        }
        let mut filter = Self::new(model);
        let mut length = None;
        // In small pieces, so that a long answer is not copied only to be measured.
        let mut rest = text;
        while length.is_none() && !rest.is_empty() {
            let (piece, later) = rest.split_at(rest.ceil_char_boundary(64));
            filter.push(piece, |answer| length = Some(answer.len() + later.len()));
            rest = later;
        }
        let length = length.unwrap_or(match filter.stage {
            Stage::Thinking { .. } => 0,
            Stage::AfterThought => filter.withheld.trim_start().len(),
            Stage::Start | Stage::Answer => filter.withheld.len(),
        });
        &text[text.len() - length..]
    }
}

/// Parts of the names of models whose prompt may end in `<think>`, so that their text starts inside a thought.
const PROMPTED_TO_THINK: [&str; 9] = [
    "-r1", "qwq", "qwen3", "glm-", "minimax", "nemotron", "deepseek", "think", "reason",
];

/// Parts of the names of models that never start so.
const NEVER_PROMPTED_TO_THINK: [&str; 3] = ["gpt-", "claude", "gemini"];

/// The answer in a text whose opening tag was part of the server's prompt, so that only `</think>` is there.
///
/// A text that only speaks of that tag must keep its start, so the less is known of the model, the more is asked.
pub(crate) fn after_unopened_thought<'a>(model: &str, text: &'a str) -> Option<&'a str> {
    if !text.contains('<') {
        return None;
    }
    let (thought, answer) = text.split_once("</think>")?;
    let is_quoted = thought.contains("<think>")
        || thought.matches("```").count() % 2 == 1
        || thought.ends_with([' ', '`'])
        || answer.starts_with(['`', '"', '\'']);
    if is_quoted {
        return None;
    }

    let model = model.to_lowercase();
    let is_among = |parts: &[&str]| parts.iter().any(|part| model.contains(part));
    let ends_a_thought = is_among(&PROMPTED_TO_THINK)
        || (answer.starts_with("\n\n") && !is_among(&NEVER_PROMPTED_TO_THINK));
    ends_a_thought.then(|| answer.trim_start())
}
