//! A Go template as one of ours.

use std::iter::Peekable;
use std::slice::Iter;

use super::functions::{Operand, apply};
use super::tokens::{Piece, Token, pieces_of};

const MAX_NESTING: usize = 32;
/// A variable is written out wherever it is read, so an expression could double with each.
const MAX_EXPRESSION_BYTES: usize = 100_000;

/// What the names in a template, and its calls with effects, become.
pub(super) trait Surroundings {
    fn read(&mut self, path: &[String]) -> Result<Operand, String>;

    /// The call is made only if `condition` holds.
    fn call(
        &mut self,
        function: &str,
        arguments: &[Operand],
        condition: Option<String>,
    ) -> Result<Operand, String>;
}

pub(super) struct Translation {
    pub template: String,
    /// All that it prints is the result of one call.
    pub is_one_call: bool,
}

/// An `if`, a `with` or a `range` that has not ended.
struct Open {
    is_range: bool,
    /// Those of its branches so far, of which the last is that of the present one, unless it `is_in_else`.
    conditions: Vec<String>,
    is_in_else: bool,
    outer_dot: Operand,
    outer_variables: usize,
}

struct Translator<'a> {
    surroundings: &'a mut dyn Surroundings,
    template: String,
    open: Vec<Open>,
    dot: Operand,
    variables: Vec<(String, Operand)>,
    /// The code of each call's result.
    calls: Vec<String>,
    /// For each thing that it prints, whether that is the result of a call made there.
    printed: Vec<bool>,
}

type Tokens<'t> = Peekable<Iter<'t, Token>>;

/// Fails with the reason why it has no counterpart.
pub(super) fn translate(
    source: &str,
    surroundings: &mut dyn Surroundings,
) -> Result<Translation, String> {
    let mut translator = Translator {
        surroundings,
        template: String::new(),
        open: Vec::new(),
        dot: Operand::Root(Vec::new()),
        variables: vec![("$".into(), Operand::Root(Vec::new()))],
        calls: Vec::new(),
        printed: Vec::new(),
    };
    for piece in pieces_of(source.trim())? {
        match piece {
            Piece::Text(text) => translator.text(text),
            Piece::Action(tokens) => translator.action(&tokens)?,
        }
    }
    if !translator.open.is_empty() {
        return Err("it lacks an `end`".into());
    }
    Ok(Translation {
        is_one_call: translator.printed == [true] && translator.calls.len() == 1,
        template: translator.template,
    })
}

impl Translator<'_> {
    fn text(&mut self, text: String) {
        if !text.trim().is_empty() {
            self.printed.push(false);
        }
        self.template += &Operand::Quoted(text).template();
    }

    fn action(&mut self, tokens: &[Token]) -> Result<(), String> {
        let word = |at: usize| match tokens.get(at) {
            Some(Token::Word(word)) => word.as_str(),
            _ => "",
        };
        match (word(0), word(1)) {
            ("end", _) => self.end(),
            ("else", "if") => self.branch(Some(&tokens[2..])),
            ("else", _) if tokens.len() == 1 => self.branch(None),
            ("if" | "with", _) => self.begin_if(&tokens[1..], word(0) == "with"),
            ("range", _) => self.begin_range(&tokens[1..]),
            (name, _) if tokens.get(1) == Some(&Token::Declare) => {
                let value = self.expression(&tokens[2..])?;
                self.variables.push((name.into(), value));
                Ok(())
            }
            _ => {
                let calls_before = self.calls.len();
                let value = self.expression(tokens)?;
                self.printed
                    .push(self.calls[calls_before..] == [value.code()]);
                self.template += &value.printed().template();
                Ok(())
            }
        }
    }

    fn begin(&mut self, is_range: bool, condition: &Operand) -> Result<(), String> {
        if self.open.len() == MAX_NESTING {
            return Err(format!("it nests over {MAX_NESTING} deep"));
        }
        self.open.push(Open {
            is_range,
            conditions: vec![condition.wrapped()],
            is_in_else: false,
            outer_dot: self.dot.clone(),
            outer_variables: self.variables.len(),
        });
        Ok(())
    }

    fn begin_if(&mut self, tokens: &[Token], moves_dot: bool) -> Result<(), String> {
        let condition = self.expression(tokens)?;
        self.begin(false, &condition)?;
        self.template += &format!("{{% if {} %}}", condition.code());
        if moves_dot {
            self.dot = condition;
        }
        Ok(())
    }

    fn begin_range(&mut self, tokens: &[Token]) -> Result<(), String> {
        let item = Operand::Simple(format!("each{}", self.open.len() + 1));
        let (names, tokens) = match tokens {
            [Token::Word(name), Token::Declare, rest @ ..] => {
                (vec![(name.clone(), item.clone())], rest)
            }
            [
                Token::Word(index),
                Token::Comma,
                Token::Word(name),
                Token::Declare,
                rest @ ..,
            ] => {
                let position = Operand::Simple("loop.index0".into());
                (
                    vec![(index.clone(), position), (name.clone(), item.clone())],
                    rest,
                )
            }
            _ => (Vec::new(), tokens),
        };
        let list = self.expression(tokens)?;
        self.begin(true, &list)?;
        self.template += &format!("{{% for {} in {} %}}", item.code(), list.wrapped());
        self.variables.extend(names);
        self.dot = item;
        Ok(())
    }

    /// An `else`, or with a condition an `else if`.
    fn branch(&mut self, condition: Option<&[Token]>) -> Result<(), String> {
        let open = self
            .open
            .last_mut()
            .ok_or("it has an `else` with no `if`")?;
        open.is_in_else = true;
        self.dot = open.outer_dot.clone();
        let Some(tokens) = condition else {
            self.template += "{% else %}";
            return Ok(());
        };

        let condition = self.expression(tokens)?;
        self.template += &format!("{{% elif {} %}}", condition.code());
        if let Some(open) = self.open.last_mut() {
            open.conditions.push(condition.wrapped());
            open.is_in_else = false;
        }
        Ok(())
    }

    fn end(&mut self) -> Result<(), String> {
        let open = self.open.pop().ok_or("it has an `end` too many")?;
        self.template += if open.is_range {
            "{% endfor %}"
        } else {
            "{% endif %}"
        };
        self.dot = open.outer_dot;
        self.variables.truncate(open.outer_variables);
        Ok(())
    }

    /// What must hold for the present branch to be taken.
    fn condition(&self) -> Option<String> {
        let mut terms = Vec::new();
        for open in &self.open {
            for (at, condition) in open.conditions.iter().enumerate() {
                let holds = !open.is_in_else && at + 1 == open.conditions.len();
                terms.push(if holds {
                    condition.clone()
                } else {
                    format!("not {condition}")
                });
            }
        }
        (!terms.is_empty()).then(|| terms.join(" and "))
    }

    fn expression(&mut self, tokens: &[Token]) -> Result<Operand, String> {
        let mut tokens = tokens.iter().peekable();
        let value = self.pipeline(&mut tokens, 0)?;
        if tokens.next().is_some() {
            return Err("an expression in it cannot be read".into());
        }
        self.resolved(value)
    }

    /// Each command's value is the last argument of the next.
    fn pipeline(&mut self, tokens: &mut Tokens<'_>, depth: usize) -> Result<Operand, String> {
        if depth > MAX_NESTING {
            return Err(format!("it nests over {MAX_NESTING} deep"));
        }
        let mut value = self.command(tokens, None, depth)?;
        while tokens.next_if_eq(&&Token::Pipe).is_some() {
            value = self.command(tokens, Some(value), depth)?;
        }
        Ok(value)
    }

    fn command(
        &mut self,
        tokens: &mut Tokens<'_>,
        piped: Option<Operand>,
        depth: usize,
    ) -> Result<Operand, String> {
        let is_function = |token: &&Token| matches!(token, Token::Word(word) if word.starts_with(char::is_alphabetic) && !matches!(&**word, "true" | "false" | "nil"));
        let function = tokens.next_if(is_function);
        let outer_conditions = self.open.len();
        let mut arguments = Vec::new();
        while let Some(token) =
            tokens.next_if(|token| matches!(token, Token::Word(_) | Token::Quoted(_) | Token::Open))
        {
            let mut argument = self.operand(token, tokens, depth)?;
            // The operands after it are worked out only if it leaves the result open.
            if let Some(Token::Word(word)) = function
                && matches!(&**word, "and" | "or")
            {
                argument = self.resolved(argument)?;
                self.begin(false, &argument)?;
                if let Some(open) = self.open.last_mut() {
                    open.is_in_else = word == "or";
                }
            }
            arguments.push(argument);
        }
        self.open.truncate(outer_conditions);
        arguments.extend(piped);

        match (function, arguments.len()) {
            (Some(Token::Word(function)), _) => self.call(function, arguments),
            (_, 1) => Ok(arguments.remove(0)),
            _ => Err("an expression in it cannot be read".into()),
        }
    }

    fn operand(
        &mut self,
        token: &Token,
        tokens: &mut Tokens<'_>,
        depth: usize,
    ) -> Result<Operand, String> {
        let (start, fields) = match token {
            Token::Quoted(text) => return Ok(Operand::Quoted(text.clone())),
            Token::Word(word) if word == "nil" => return Ok(Operand::Simple("none".into())),
            Token::Word(word)
                if matches!(&**word, "true" | "false")
                    || word.parse::<serde_json::Number>().is_ok() =>
            {
                return Ok(Operand::Simple(word.clone()));
            }
            Token::Word(word) if word.starts_with('.') => (self.dot.clone(), word.as_str()),
            Token::Word(word) => {
                let (name, fields) = word.split_once('.').unwrap_or((word, ""));
                let variable = self.variables.iter().rfind(|(known, _)| known == name);
                let (_, value) =
                    variable.ok_or_else(|| format!("it has `{word}`, which has no counterpart"))?;
                (value.clone(), fields)
            }
            _ => match (self.pipeline(tokens, depth + 1)?, tokens.next()) {
                (inner, Some(Token::Close(fields))) => (inner, fields.as_str()),
                _ => return Err("a `(` in it is not closed".into()),
            },
        };
        Ok(fields
            .split('.')
            .filter(|field| !field.is_empty())
            .fold(start, Operand::field))
    }

    fn call(&mut self, function: &str, mut arguments: Vec<Operand>) -> Result<Operand, String> {
        // That is how a name with a dash is read.
        while let ("index", [root @ Operand::Root(_), Operand::Quoted(key), ..]) =
            (function, &*arguments)
        {
            arguments[0] = root.clone().field(key);
            arguments.remove(1);
        }

        let arguments: Vec<Operand> = arguments
            .into_iter()
            .map(|argument| self.resolved(argument))
            .collect::<Result<_, _>>()?;
        if !matches!(function, "agent" | "tool" | "skill" | "prompt") {
            return self.resolved(apply(function, &arguments)?);
        }
        if self.open.iter().any(|open| open.is_range) {
            return Err(format!(
                "it calls `{function}` inside a `range`, which takes a node of `kind: map`"
            ));
        }
        let result = self
            .surroundings
            .call(function, &arguments, self.condition())?;
        self.calls.push(result.code());
        Ok(result)
    }

    fn resolved(&mut self, operand: Operand) -> Result<Operand, String> {
        match operand {
            Operand::Root(path) => self.surroundings.read(&path),
            large if large.code().len() > MAX_EXPRESSION_BYTES => {
                Err("an expression in it is too long".into())
            }
            other => Ok(other),
        }
    }
}
