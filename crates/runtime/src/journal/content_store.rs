//! Content under ids that are made of it. A list of entries is a chain of links, so lists that begin alike share their
//! beginning, and a journal grows with what was said and not with how often it was shown.

use std::collections::{HashMap, HashSet};

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::backend::{Content, StoreError, StoreErrorKind, store_error};
use crate::base::digest::digest;
use crate::conversation::transcript::Entry;

pub(super) fn damaged(fault: impl std::fmt::Display) -> StoreError {
    store_error(
        StoreErrorKind::Unreadable,
        format!("the run's record is damaged ({fault}); restore a backup"),
    )
}

/// Stored JSON, with ids in the place of its media.
pub(super) fn parse(text: &str) -> Result<Value, StoreError> {
    // A payload may be nested as deep as the parser allows, and a row adds levels of its own.
    let mut parser = serde_json::Deserializer::from_str(text);
    parser.disable_recursion_limit();
    serde::Deserialize::deserialize(&mut parser).map_err(damaged)
}

fn json_text(value: &impl Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default()
}

/// The id under which a value is kept.
pub(super) fn id_of(value: &impl Serialize) -> String {
    digest(&[&json_text(value)])
}

/// What of `content` these stored texts name, and what that names in turn.
pub(super) fn named_by<'a>(texts: impl Iterator<Item = &'a str>, content: &'a Content) -> Content {
    let by_id = |pairs: &'a [(String, String)]| -> HashMap<&str, &str> {
        pairs.iter().map(|(id, text)| (&**id, &**text)).collect()
    };
    let mut pieces = by_id(&content.pieces);
    let mut blobs = by_id(&content.blobs);

    let mut named = Content::default();
    let mut unsearched: Vec<&str> = texts.collect();
    while let Some(text) = unsearched.pop() {
        // An id always stands as a whole string of JSON.
        for word in text.split('"') {
            if let Some(piece) = pieces.remove(word) {
                named.pieces.push((word.into(), piece.into()));
                unsearched.push(piece);
            } else if let Some(blob) = blobs.remove(word) {
                named.blobs.push((word.into(), blob.into()));
            }
        }
    }
    named
}

#[derive(Default)]
pub(crate) struct ContentStore {
    /// Keeps one owner's attachments apart from another's.
    owner: String,
    loaded: HashMap<String, String>,
    known: HashSet<String>,
    pub unsent: Content,
}

/// Calls `change` on the encoded bytes of every image, document and artefact in `value`.
fn each_media(value: &mut Value, change: &mut impl FnMut(&mut String)) {
    match value {
        Value::Object(keys) => {
            if let (true, Some(Value::String(bytes))) =
                (keys.contains_key("media_type"), keys.get_mut("base64"))
            {
                change(bytes);
            }
            keys.values_mut()
                .for_each(|inner| each_media(inner, change));
        }
        Value::Array(items) => items.iter_mut().for_each(|inner| each_media(inner, change)),
        _ => {}
    }
}

impl ContentStore {
    /// Unpacks each value of some stored pairs, such as rows or decisions.
    pub(super) fn unpack_each<T: DeserializeOwned, C: FromIterator<(String, T)>>(
        &self,
        pairs: Vec<(String, String)>,
    ) -> Result<C, StoreError> {
        pairs
            .into_iter()
            .map(|(key, text)| Ok((key, self.unpack(&text)?)))
            .collect()
    }

    pub(super) fn new(owner: Option<&str>, content: Content) -> Self {
        let loaded: HashMap<_, _> = content.pieces.into_iter().chain(content.blobs).collect();
        Self {
            owner: owner.unwrap_or_default().into(),
            loaded,
            ..Self::default()
        }
    }

    /// Says whether the id was new.
    fn learn(&mut self, id: &str) -> bool {
        !self.loaded.contains_key(id) && !self.known.contains(id) && self.known.insert(id.into())
    }

    /// `value` as JSON, with its media put aside.
    pub(super) fn pack(&mut self, value: &impl Serialize) -> String {
        let text = json_text(value);
        if !text.contains("\"base64\"") {
            return text;
        }
        let mut value = json!(value);
        each_media(&mut value, &mut |bytes| {
            let id = digest(&[&self.owner, bytes]);
            let bytes = std::mem::replace(bytes, id.clone());
            if self.learn(&id) {
                self.unsent.blobs.push((id, bytes));
            }
        });
        value.to_string()
    }

    pub(super) fn unpack<T: DeserializeOwned>(&self, text: &str) -> Result<T, StoreError> {
        let mut value = parse(text)?;
        let mut missing = false;
        each_media(&mut value, &mut |id| match self.loaded.get(id) {
            Some(bytes) => id.clone_from(bytes),
            None => missing = true,
        });
        if missing {
            Err(damaged("an attachment is missing"))
        } else {
            T::deserialize(value).map_err(damaged)
        }
    }

    fn keep_as(&mut self, id: &str, value: &impl Serialize) {
        if self.learn(id) {
            let text = self.pack(value);
            self.unsent.pieces.push((id.into(), text));
        }
    }

    pub(super) fn keep(&mut self, value: &impl Serialize) -> String {
        let id = id_of(value);
        self.keep_as(&id, value);
        id
    }

    pub(super) fn keep_entry(&mut self, entry: &Entry) -> String {
        self.keep_as(entry.digest(), entry);
        entry.digest().into()
    }

    /// An empty store for the same owner.
    pub(super) fn afresh(&self) -> Self {
        Self::new(Some(&self.owner), Content::default())
    }

    /// The id of the list's last link, which is empty for an empty list.
    pub(super) fn keep_list(&mut self, entries: &[Entry]) -> String {
        entries.iter().fold(String::new(), |before, entry| {
            let link = digest(&[&before, entry.digest()]);
            self.keep_as(entry.digest(), entry);
            self.keep_as(&link, &(before, entry.digest()));
            link
        })
    }

    /// A piece that was stored before this drive.
    pub(super) fn get<T: DeserializeOwned>(&self, id: &str) -> Result<T, StoreError> {
        self.unpack(
            self.loaded
                .get(id)
                .ok_or_else(|| damaged("a piece is missing"))?,
        )
    }

    /// The entries of a list that come after the latest link at which `stops`, and that link.
    pub(super) fn tail(
        &self,
        last: &str,
        stops: impl Fn(&str) -> bool,
    ) -> Result<(String, Vec<Entry>), StoreError> {
        let (mut link, mut entries) = (last.to_owned(), Vec::new());
        while !link.is_empty() && !stops(&link) {
            if entries.len() > self.loaded.len() {
                return Err(damaged("a list has no end"));
            }
            let (before, entry): (String, String) = self.get(&link)?;
            entries.push(self.get(&entry)?);
            link = before;
        }
        entries.reverse();
        Ok((link, entries))
    }

    pub(super) fn list(&self, last: &str) -> Result<Vec<Entry>, StoreError> {
        Ok(self.tail(last, |_| false)?.1)
    }
}
