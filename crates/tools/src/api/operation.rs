//! From the settings of an operation, and the arguments of one call, to a request.

use std::collections::HashSet;

use handoff_runtime::BoxError;
use handoff_runtime::internal::shared::trace_headers;
use percent_encoding::{CONTROLS, percent_decode_str, utf8_percent_encode};
use reqwest::header::{
    CONTENT_LENGTH, CONTENT_TYPE, HOST, HeaderName, HeaderValue, TRANSFER_ENCODING,
};
use reqwest::{Method, Request};
use serde_json::{Map, Value};

use super::address::Address;
use super::pattern::{Declared, Pattern, encoded, refuse_template};
use super::{Fault, Http};

const METHODS: [Method; 6] = [
    Method::GET,
    Method::POST,
    Method::PUT,
    Method::PATCH,
    Method::DELETE,
    Method::HEAD,
];
const IDEMPOTENCY_KEY: &str = "idempotency-key";

pub(super) struct Operation {
    pub method: Method,
    address: Address,
    headers: Vec<(HeaderName, Pattern)>,
    body: Option<Body>,
}

/// JSON whose strings are patterns.
enum Body {
    Plain(Value),
    Text(Pattern),
    List(Vec<Self>),
    Map(Vec<(String, Self)>),
}

impl Operation {
    pub(super) fn of(settings: &Http) -> Result<Self, Fault> {
        let declared = &settings.arguments;
        let method = METHODS
            .into_iter()
            .find(|method| method.as_str().eq_ignore_ascii_case(settings.method.trim()));
        let method = method.ok_or_else(|| {
            Fault::new(
                "has an unknown `method`",
                "use GET, POST, PUT, PATCH, DELETE or HEAD",
            )
        })?;
        if method.is_safe() && settings.body.is_some() {
            return Err(Fault::new(
                format!("is a {method} with a `body`"),
                "set `method: POST`, or use `query`",
            ));
        }

        let mut address = Address::parse(&settings.url, declared)?;
        for (name, value) in &settings.query {
            address.add_parameter(name, value, declared)?;
        }
        let headers = settings
            .headers
            .iter()
            .map(|(name, value)| header(name, value, declared));
        let mut operation = Self {
            method,
            address,
            headers: headers.collect::<Result<_, _>>()?,
            body: settings
                .body
                .as_ref()
                .map(|body| Body::of(body, declared))
                .transpose()?,
        };
        operation.place_the_rest(declared)?;
        Ok(operation)
    }

    /// Gives a place to each argument that no `{name}` stands for.
    fn place_the_rest(&mut self, declared: &Declared) -> Result<(), Fault> {
        let of_headers = self.headers.iter().flat_map(|(_, value)| value.arguments());
        let of_body = self.body.iter().flat_map(Body::arguments);
        let placed: HashSet<&str> = self
            .address
            .arguments()
            .chain(of_headers)
            .chain(of_body)
            .collect();
        let rest: Vec<&String> = declared
            .keys()
            .filter(|name| !placed.contains(name.as_str()))
            .collect();
        let Some(first) = rest.first() else {
            return Ok(());
        };
        if self.body.is_some() {
            return Err(Fault::new(
                format!("does not use the argument `{first}`"),
                format!("put \"{{{first}}}\" into its `body`, or remove it"),
            ));
        }

        let in_braces = |name: &str| format!("{{{name}}}");
        if self.method.is_safe() || self.method == Method::DELETE {
            for name in rest {
                self.address
                    .add_parameter(name, &in_braces(name), declared)?;
            }
        } else {
            let fields = rest.into_iter().map(|name| {
                (
                    name.clone(),
                    Body::Text(Pattern::new(&in_braces(name), declared)),
                )
            });
            self.body = Some(Body::Map(fields.collect()));
        }
        Ok(())
    }

    /// Each header and parameter by name, as it is sent and as it was given. Some of them are keys.
    pub(super) fn fixed_values(&self) -> Vec<(String, String)> {
        let fixed = |value: &Pattern| value.filled(&Value::Null, encoded);
        let mut values = Vec::new();
        for (name, value) in &self.headers {
            values.push((name.to_string(), fixed(value)));
        }
        for (name, value) in &self.address.query {
            let sent = value.as_ref().map(fixed).unwrap_or_default();
            values.push((
                name.clone(),
                percent_decode_str(&sent).decode_utf8_lossy().into_owned(),
            ));
            values.push((name.clone(), sent));
        }
        if let Some(Value::Object(fields)) =
            self.body.as_ref().map(|body| body.filled(&Value::Null))
        {
            values.extend(
                fields
                    .into_iter()
                    .filter_map(|(name, value)| Some((name, value.as_str()?.into()))),
            );
        }
        values
    }

    pub(super) fn request(
        &self,
        arguments: &Value,
        idempotency_key: &str,
    ) -> Result<Request, BoxError> {
        let mut request = Request::new(self.method.clone(), self.address.filled(arguments)?);
        if let Some(body) = &self.body {
            *request.body_mut() = Some(body.filled(arguments).to_string().into());
            request
                .headers_mut()
                .insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        } else if !self.method.is_safe() {
            request.headers_mut().insert(CONTENT_LENGTH, 0.into());
        }

        let headers = request.headers_mut();
        headers.insert(
            IDEMPOTENCY_KEY,
            utf8_percent_encode(idempotency_key, CONTROLS)
                .to_string()
                .parse()?,
        );
        trace_headers(|name, value| {
            if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), value.parse()) {
                headers.insert(name, value);
            }
        });
        for (name, value) in &self.headers {
            if value.whole(arguments) == Some(&Value::Null) {
                continue;
            }
            let mut value = HeaderValue::try_from(value.filled(arguments, str::to_owned))
                .map_err(|_| format!("an argument for the header `{name}` has a line break or a control character"))?;
            value.set_sensitive(true);
            headers.insert(name, value);
        }
        Ok(request)
    }
}

fn header(name: &str, value: &str, declared: &Declared) -> Result<(HeaderName, Pattern), Fault> {
    let name = HeaderName::try_from(name.trim()).map_err(|_| {
        Fault::new(
            "has a header whose name cannot be sent",
            "use letters, digits and `-`",
        )
    })?;
    // A key from a file often ends in a line break.
    let value = value.trim();
    if HeaderValue::try_from(value).is_err() {
        return Err(Fault::new(
            format!("has a control character in its header `{name}`"),
            "take it out",
        ));
    }
    let pattern = Pattern::strict(value, declared)?;
    if [HOST, CONTENT_LENGTH, TRANSFER_ENCODING].contains(&name)
        && pattern.arguments().next().is_some()
    {
        return Err(Fault::new(
            format!("has an argument in its header `{name}`"),
            "give that a fixed value",
        ));
    }
    Ok((name, pattern))
}

impl Body {
    fn of(json: &Value, declared: &Declared) -> Result<Self, Fault> {
        let inner = |json| Self::of(json, declared);
        Ok(match json {
            Value::String(text)
                if text.starts_with('{') && text.ends_with('}') && !text.contains(' ') =>
            {
                Self::Text(Pattern::strict(text, declared)?)
            }
            Value::String(text) => {
                refuse_template(text)?;
                Self::Text(Pattern::new(text, declared))
            }
            Value::Array(items) => Self::List(items.iter().map(inner).collect::<Result<_, _>>()?),
            Value::Object(fields) => {
                refuse_unquoted(fields, declared)?;
                let fields = fields
                    .iter()
                    .map(|(name, json)| Ok((name.clone(), inner(json)?)));
                Self::Map(fields.collect::<Result<_, _>>()?)
            }
            plain => Self::Plain(plain.clone()),
        })
    }

    fn arguments(&self) -> Vec<&str> {
        match self {
            Self::Plain(_) => Vec::new(),
            Self::Text(pattern) => pattern.arguments().collect(),
            Self::List(items) => items.iter().flat_map(Self::arguments).collect(),
            Self::Map(fields) => fields
                .iter()
                .flat_map(|(_, field)| field.arguments())
                .collect(),
        }
    }

    /// A field that is one argument is left out where that is null.
    fn filled(&self, arguments: &Value) -> Value {
        match self {
            Self::Plain(value) => value.clone(),
            Self::Text(pattern) => match pattern.whole(arguments) {
                Some(value) => value.clone(),
                None => pattern.filled(arguments, str::to_owned).into(),
            },
            Self::List(items) => items.iter().map(|item| item.filled(arguments)).collect(),
            Self::Map(fields) => {
                let is_absent = |field: &Self| matches!(field, Self::Text(pattern) if pattern.whole(arguments) == Some(&Value::Null));
                let present = fields.iter().filter(|(_, field)| !is_absent(field));
                present
                    .map(|(name, field)| (name.clone(), field.filled(arguments)))
                    .collect()
            }
        }
    }
}

/// In YAML, `{name}` without quotes is a map with one key and no value.
fn refuse_unquoted(fields: &Map<String, Value>, declared: &Declared) -> Result<(), Fault> {
    match fields.iter().next() {
        Some((name, Value::Null)) if fields.len() == 1 && declared.contains_key(name) => {
            Err(Fault::new(
                format!("has `{{{name}}}` without quotes in its `body`"),
                format!("write \"{{{name}}}\""),
            ))
        }
        _ => Ok(()),
    }
}
