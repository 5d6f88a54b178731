//! What compiles, and would fail only when it is rendered: filters, tests and methods that do not exist, and other
//! templates, of which there are none.

use minijinja::{Environment, ErrorKind};

use super::tokens::{span_of, tags_of, unquoted};

pub(super) fn check_is_known(source: &str, environment: &Environment<'_>) -> Result<(), String> {
    for tokens in tags_of(source) {
        check_tag(&tokens, environment).map_err(|fault| {
            let end = tokens
                .last()
                .map_or(0, |token| span_of(token, source).start);
            format!(
                "on its line {}, {fault}",
                1 + source[..end].matches('\n').count()
            )
        })?;
    }
    Ok(())
}

fn check_tag(tokens: &[&str], environment: &Environment<'_>) -> Result<(), String> {
    match *tokens {
        ["%", word @ ("include" | "import" | "from" | "extends"), ..] => {
            return Err(format!(
                "it has `{word}`, and a template cannot read another; put the text in this one"
            ));
        }
        ["%", "filter", name, ..] => check_filter(name, environment)?,
        _ => {}
    }
    (0..tokens.len()).try_for_each(|start| check_start(&tokens[start..], environment))
}

/// Checks whatever these tokens begin with.
fn check_start(tokens: &[&str], environment: &Environment<'_>) -> Result<(), String> {
    let quoted_test = |token| unquoted(token).map_or(Ok(()), |name| check_test(name, environment));
    match *tokens {
        ["|", "map", "(", name, ")" | ",", ..] => {
            unquoted(name).map_or(Ok(()), |name| check_filter(name, environment))
        }
        ["|", "select" | "reject", "(", name, ")" | ",", ..] => quoted_test(name),
        [
            "|",
            "selectattr" | "rejectattr",
            "(",
            _,
            ",",
            name,
            ")" | ",",
            ..,
        ] => quoted_test(name),
        ["|", name, ..] => check_filter(name, environment),
        [before, "is", "not", name, ..] | [before, "is", name, ..]
            if before != "." && is_name(name) =>
        {
            check_test(name, environment)
        }
        [receiver, ".", name, "(", ..] if !matches!(receiver, "loop" | "self") => Err(format!(
            "it calls the method `{name}`, and values have none; use a filter, as in `input | trim`"
        )),
        _ => Ok(()),
    }
}

fn is_name(token: &str) -> bool {
    token.starts_with(|c: char| c.is_alphabetic() || c == '_')
}

fn check_filter(name: &str, environment: &Environment<'_>) -> Result<(), String> {
    match environment.empty_state().apply_filter(name, &[]) {
        Err(error) if error.kind() == ErrorKind::UnknownFilter => {
            Err(format!("there is no filter `{name}`"))
        }
        _ => Ok(()),
    }
}

fn check_test(name: &str, environment: &Environment<'_>) -> Result<(), String> {
    match environment.empty_state().perform_test(name, &[]) {
        Err(error) if error.kind() == ErrorKind::UnknownTest => {
            Err(format!("there is no test `{name}`"))
        }
        _ => Ok(()),
    }
}
