//! From a request to tokens, through the model's own chat template.

use handoff_runtime::{BoxError, Message, ModelRequest, Part};
use minijinja::value::Serde;
use minijinja::{Environment, context};
use serde_json::{Value, json};
use tokenizers::Tokenizer;

use crate::source::Source;

pub(crate) struct Prompter {
    pub tokenizer: Tokenizer,
    templates: Environment<'static>,
    /// The texts of the tokens that start and end a text.
    marks: [String; 2],
    specials: Vec<String>,
}

impl Prompter {
    pub(crate) fn load(source: &Source) -> Result<Self, BoxError> {
        let settings = source.json("tokenizer_config.json")?;
        let template = match settings["chat_template"].as_str() {
            Some(template) => template.to_owned(),
            None => std::fs::read_to_string(source.find("chat_template.jinja")?.ok_or(
                format!("`{source}` has no chat template; use an instruction-tuned model"),
            )?)?,
        };
        let mut templates = Environment::new();
        templates.set_fuel(Some(10_000_000));
        templates.add_template_owned("chat", template)?;
        let mut tokenizer = Tokenizer::from_file(source.file("tokenizer.json")?)?;
        tokenizer.with_padding(None).with_truncation(None)?;
        let specials = tokenizer
            .get_added_tokens_decoder()
            .into_values()
            .filter(|token| token.special)
            .map(|token| token.content)
            .collect();
        let mark = |token: &Value| {
            token
                .as_str()
                .or(token["content"].as_str())
                .unwrap_or_default()
                .to_owned()
        };
        Ok(Self {
            tokenizer,
            templates,
            marks: [mark(&settings["bos_token"]), mark(&settings["eos_token"])],
            specials,
        })
    }

    pub(crate) fn end_token(&self) -> Option<u32> {
        self.tokenizer.token_to_id(&self.marks[1])
    }

    pub(crate) fn tokens(&self, request: &ModelRequest) -> Result<Vec<u32>, BoxError> {
        let mut messages = vec![self.message("system", request.system())];
        for message in request.messages() {
            match message {
                Message::User(parts) => {
                    // A small model copies a quoted turn unless its own instructions come after it.
                    let reminder = (parts.len() > 1).then(|| request.system());
                    let texts: Vec<&str> = parts
                        .iter()
                        .filter_map(Part::as_text)
                        .chain(reminder)
                        .collect();
                    messages.push(self.message("user", &texts.join("\n\n")));
                }
                // Calls can only be those of an earlier model of this agent, and read as plain text.
                Message::Assistant(round) => {
                    messages.extend(
                        (!round.text().is_empty()).then(|| self.message("assistant", round.text())),
                    );
                    let results = round.tools().iter().map(|tool| {
                        format!(
                            "{}({}) returned: {}",
                            tool.name(),
                            tool.arguments(),
                            tool.result()
                        )
                    });
                    messages.extend(results.map(|result| self.message("user", &result)));
                }
            }
        }
        let names = context! { messages => Serde(messages), add_generation_prompt => true, bos_token => self.marks[0].as_str(), eos_token => self.marks[1].as_str() };
        Ok(self
            .tokenizer
            .encode(self.templates.get_template("chat")?.render(names)?, false)?
            .get_ids()
            .to_vec())
    }

    /// Text that spells one of the model's control tokens gets a space in it, so that it cannot end its own turn.
    fn message(&self, role: &str, text: &str) -> Value {
        let text = self
            .specials
            .iter()
            .filter(|special| text.contains(special.as_str()))
            .fold(text.to_owned(), |text, special| {
                let (first, rest) = special.split_at(special.ceil_char_boundary(1));
                text.replace(special, &format!("{first} {rest}"))
            });
        json!({"role": role, "content": text})
    }
}
