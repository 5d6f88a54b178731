//! From the settings of an operation, and the arguments of one call, to a request.

use std::collections::HashSet;

use handoff_runtime::BoxError;
use handoff_runtime::internal::shared::{Recipient, trace_headers};
use percent_encoding::{CONTROLS, percent_decode_str, utf8_percent_encode};
use reqwest::header::{
    CONTENT_LENGTH, CONTENT_TYPE, HOST, HeaderName, HeaderValue, TRANSFER_ENCODING,
};
use reqwest::{Method, Request};
use serde_json::{Map, Value};

use super::address::Address;
use super::pattern::{Declared, Pattern, encoded, refuse_template, text_of};
use super::{Fault, Http};
use crate::secrets::{Secrets, is_secret_parameter};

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
        operation.refuse_other_than_json(settings)?;
        Ok(operation)
    }

    fn refuse_other_than_json(&self, settings: &Http) -> Result<(), Fault> {
        if settings
            .body
            .as_ref()
            .and_then(Value::as_str)
            .is_some_and(|text| {
                text.trim_start().starts_with(['[', '{']) && text.contains([':', ','])
            })
        {
            return Err(Fault::new(
                "has JSON in quotes as its `body`, which would be sent as one string",
                "take off the outer quotes",
            ));
        }
        let is_other = |(name, value): &(String, String)| {
            name.eq_ignore_ascii_case("content-type") && !value.to_lowercase().contains("json")
        };
        if self.body.is_some() && settings.headers.iter().any(is_other) {
            return Err(Fault::new(
                "has a `Content-Type` other than JSON, and its body is always JSON",
                "remove the header, or put the arguments under `query`",
            ));
        }
        Ok(())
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

    /// What a server that echoes the request must not show: each key as it is sent, and as it was given.
    pub(super) fn secrets(&self) -> Secrets {
        let fixed = |value: &Pattern| value.filled(&Value::Null, encoded);
        let mut keys = Vec::new();
        for (_, value) in self
            .address
            .query
            .iter()
            .filter(|(name, _)| is_secret_parameter(name))
        {
            let sent = value.as_ref().map(fixed).unwrap_or_default();
            keys.push(percent_decode_str(&sent).decode_utf8_lossy().into_owned());
            keys.push(sent);
        }
        if let Some(Value::Object(fields)) =
            self.body.as_ref().map(|body| body.filled(&Value::Null))
        {
            let secret = fields.iter().filter(|(name, _)| is_secret_parameter(name));
            keys.extend(secret.filter_map(|(_, value)| value.as_str().map(String::from)));
        }
        let headers = self
            .headers
            .iter()
            .map(|(name, value)| (name.to_string(), fixed(value)));
        Secrets::new(headers.chain(keys.into_iter().map(|key| ("key".into(), key))))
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
        trace_headers(Recipient::Outsider, |name, value| {
            if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), value.parse()) {
                headers.insert(name, value);
            }
        });
        for (name, value) in &self.headers {
            if value.whole(arguments) == Some(&Value::Null) {
                continue;
            }
            let adds_part = |argument: &&str| text_of(&arguments[*argument]).contains([';', ',']);
            if let (None, Some(argument)) =
                (value.whole(arguments), value.arguments().find(adds_part))
            {
                return Err(format!(
                    "`{argument}` is part of a header, and may hold no `;` or `,`"
                )
                .into());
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
