//! The words and signs in a template's tags. The engine keeps its own syntax tree to itself.

use std::ops::Range;

pub(super) const STATEMENT_END: &str = "%}";
const EXPRESSION_END: &str = "}}";

/// The tokens of each tag, outside comments and `raw` blocks. Those of a statement begin with `%`.
pub(super) fn tags_of(source: &str) -> Vec<Vec<&str>> {
    let mut tags = Vec::new();
    let mut rest = source;
    while let Some((_, after)) = rest.split_once('{') {
        rest = match after.chars().next() {
            Some('#') => after.split_once("#}").unwrap_or_default().1,
            Some('{') => {
                let (tokens, rest) = tokens_of(&after[1..], EXPRESSION_END);
                tags.push(tokens);
                rest
            }
            Some('%') => {
                let (tokens, rest) =
                    tokens_of(after[1..].trim_start_matches(['-', '+']), STATEMENT_END);
                let is_raw = tokens.first() == Some(&"raw");
                tags.push([vec![&after[..1]], tokens].concat());
                if is_raw { after_raw_block(rest) } else { rest }
            }
            _ => after,
        };
    }
    tags
}

/// Where one of its tokens stands in the source.
pub(super) fn span_of(token: &str, source: &str) -> Range<usize> {
    let start = token.as_ptr().addr() - source.as_ptr().addr();
    start..start + token.len()
}

fn after_raw_block(text: &str) -> &str {
    let mut tags = text
        .match_indices("{%")
        .map(|(at, _)| text[at + 2..].trim_start_matches(['-', '+']).trim_start());
    tags.find(|tag| tag.starts_with("endraw"))
        .unwrap_or_default()
}

/// The words, signs and quoted texts of a tag up to its `end`, and what follows that.
pub(super) fn tokens_of<'a>(tag: &'a str, end: &str) -> (Vec<&'a str>, &'a str) {
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let mut tokens = Vec::new();
    let mut open_braces = 0_usize;
    let mut rest = tag;
    while let Some(first) = rest.chars().next() {
        let closes_brace = first == '}' && open_braces > 0;
        if !closes_brace && let Some(after) = rest.strip_prefix(end) {
            return (tokens, after);
        }
        open_braces = open_braces + usize::from(first == '{') - usize::from(closes_brace);

        let length = match first {
            '"' | '\'' => quoted_length(rest, first),
            _ if is_word(first) => rest.find(|c| !is_word(c)).unwrap_or(rest.len()),
            _ => first.len_utf8(),
        };
        if !first.is_whitespace() {
            tokens.push(&rest[..length]);
        }
        rest = &rest[length..];
    }
    (tokens, rest)
}

/// What is between a token's quotes, if it has any.
pub(super) fn unquoted(token: &str) -> Option<&str> {
    Some(
        token
            .strip_prefix(['"', '\''])?
            .trim_end_matches(['"', '\'']),
    )
}

/// With both quotes, or all that is left if there is no second.
fn quoted_length(text: &str, quote: char) -> usize {
    let mut characters = text.char_indices().skip(1);
    while let Some((at, character)) = characters.next() {
        if character == quote {
            return at + 1;
        }
        if character == '\\' {
            characters.next();
        }
    }
    text.len()
}
