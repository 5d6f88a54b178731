//! A Go template as its pieces: text, and the tokens of each action.

pub(super) enum Piece {
    Text(String),
    Action(Vec<Token>),
}

#[derive(Clone, PartialEq)]
pub(super) enum Token {
    /// A function, a keyword, a number, `.a.b` or `$x.a`.
    Word(String),
    Quoted(String),
    Open,
    /// With the fields that follow it, as in `).a.b`.
    Close(String),
    Pipe,
    Declare,
    Comma,
}

/// Comments are left out, and trim marks applied.
pub(super) fn pieces_of(template: &str) -> Result<Vec<Piece>, String> {
    let mut pieces = Vec::new();
    let mut rest = template;
    while let Some((text, after)) = rest.split_once("{{") {
        let trimmed = after
            .strip_prefix('-')
            .filter(|after| after.starts_with(char::is_whitespace));
        pieces.push(Piece::Text(
            if trimmed.is_some() {
                text.trim_end()
            } else {
                text
            }
            .into(),
        ));

        let mut tokens = Vec::new();
        rest = read_action(trimmed.unwrap_or(after), &mut tokens)?;
        if !tokens.is_empty() {
            pieces.push(Piece::Action(tokens));
        }
    }
    pieces.push(Piece::Text(rest.into()));
    Ok(pieces)
}

/// Gives what follows the action.
fn read_action<'a>(mut rest: &'a str, tokens: &mut Vec<Token>) -> Result<&'a str, String> {
    loop {
        rest = rest.trim_start();
        if let Some(after) = rest.strip_prefix("-}}") {
            return Ok(after.trim_start());
        } else if let Some(after) = rest.strip_prefix("}}") {
            return Ok(after);
        } else if let Some(comment) = rest.strip_prefix("/*") {
            rest = comment
                .split_once("*/")
                .ok_or("a comment in it is not closed")?
                .1;
        } else {
            let (token, length) = token_at(rest)?;
            tokens.push(token);
            rest = &rest[length..];
        }
    }
}

/// The first token, and its length.
fn token_at(text: &str) -> Result<(Token, usize), String> {
    let word_length = |text: &str| {
        text.find(|c: char| !c.is_alphanumeric() && !"_.$".contains(c))
            .unwrap_or(text.len())
    };
    Ok(
        match text.chars().next().ok_or("a `{{` in it is not closed")? {
            '(' => (Token::Open, 1),
            ')' => {
                let end = 1 + word_length(&text[1..]);
                (Token::Close(text[1..end].into()), end)
            }
            '|' => (Token::Pipe, 1),
            ',' => (Token::Comma, 1),
            ':' if text.starts_with(":=") => (Token::Declare, 2),
            '`' => {
                let (raw, _) = text[1..]
                    .split_once('`')
                    .ok_or("a quote in it is not closed")?;
                (Token::Quoted(raw.into()), raw.len() + 2)
            }
            '"' => {
                // Go's usual escapes are JSON's.
                let mut strings = serde_json::Deserializer::from_str(text).into_iter::<String>();
                let quoted = strings
                    .next()
                    .and_then(Result::ok)
                    .ok_or("some quoted text in it cannot be read")?;
                (Token::Quoted(quoted), strings.byte_offset())
            }
            first => {
                let sign = usize::from(first == '-');
                match word_length(&text[sign..]) {
                    0 => return Err(format!("it has `{first}`, which has no counterpart")),
                    length => (Token::Word(text[..sign + length].into()), sign + length),
                }
            }
        },
    )
}
