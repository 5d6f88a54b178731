//! From the bytes of a successful response, however they are split, to a reply. There is no I/O here.

use std::borrow::Cow;
use std::num::NonZeroUsize;

use encoding_rs::UTF_8;
use handoff_runtime::internal::providers::{Half, half_characters};
use handoff_runtime::internal::shared::without_half_characters;
use handoff_runtime::{ModelError, ModelErrorKind, Reply};
use sse_core::{SseDecoder, SseEvent};

use crate::codec::{Codec, Decoder, Gathered, RemoteFile, Seen};

const MAX_BYTES: NonZeroUsize = NonZeroUsize::new(64 * 1024 * 1024).unwrap();

pub(crate) struct Body<'a, 'draft> {
    form: Form,
    bytes: usize,
    reader: Reader<'a, 'draft>,
}

enum Form {
    Stream(Box<SseDecoder>),
    Whole(Vec<u8>),
}

/// Takes a body's JSON to its decoder.
struct Reader<'a, 'draft> {
    decoder: Box<dyn Decoder>,
    gathered: Gathered<'a, 'draft>,
    /// An event whose text ends in the first half of a character, and where. The next event may have the other half.
    withheld: Option<(String, usize)>,
}

impl<'a, 'draft> Body<'a, 'draft> {
    pub(crate) fn new(codec: &dyn Codec, is_stream: bool, gathered: Gathered<'a, 'draft>) -> Self {
        let form = if is_stream {
            Form::Stream(SseDecoder::with_limit(MAX_BYTES).into())
        } else {
            Form::Whole(Vec::new())
        };
        Self {
            form,
            bytes: 0,
            reader: Reader {
                decoder: codec.decoder(),
                gathered,
                withheld: None,
            },
        }
    }

    pub(crate) fn feed(&mut self, mut piece: &[u8]) -> Result<(), ModelError> {
        let too_long = || ModelError::new(ModelErrorKind::Other, "the reply is over 64 MiB");
        self.bytes += piece.len();
        if self.bytes > MAX_BYTES.get() {
            return Err(too_long());
        }
        match &mut self.form {
            Form::Whole(bytes) => bytes.extend_from_slice(piece),
            Form::Stream(events) => {
                while !self.reader.decoder.has_ended()
                    && let Some(event) = events.next(&mut piece)
                {
                    let SseEvent::Message(message) = event.map_err(|_| too_long())? else {
                        continue;
                    };
                    if message.event == "error" {
                        return Err(self.reader.error_event(message.data.trim()));
                    }
                    self.reader.event(message.data.trim())?;
                }
            }
        }
        Ok(())
    }

    /// Whether the stream's end marker has come.
    pub(crate) fn has_ended(&self) -> bool {
        self.reader.decoder.has_ended()
    }

    /// Whether nothing but the end marker is still to come.
    pub(crate) fn lacks_only_its_marker(&self) -> bool {
        self.reader
            .decoder
            .lacks_only_its_marker(&self.reader.gathered)
    }

    pub(crate) fn finish(mut self) -> Result<(Reply, Vec<RemoteFile>), ModelError> {
        match &self.form {
            Form::Whole(bytes) => self.reader.whole(&UTF_8.decode_with_bom_removal(bytes).0)?,
            Form::Stream(_) => {
                // Some servers leave out the blank line after their last event.
                self.feed(b"\n\n")?;
                self.reader.release_withheld("")?;
            }
        }
        let Reader {
            decoder, gathered, ..
        } = self.reader;
        let files = decoder.files();
        Ok((decoder.finish(gathered)?, files))
    }
}

impl Reader<'_, '_> {
    fn whole(&mut self, text: &str) -> Result<(), ModelError> {
        if let Ok(body) = serde_json::from_str(text) {
            return self.decoder.whole(&body, &mut self.gathered);
        }
        let mended = without_half_characters(text);
        self.decoder
            .whole(&parse(&mended, "the reply")?, &mut self.gathered)
    }

    fn event(&mut self, data: &str) -> Result<(), ModelError> {
        if data.is_empty() {
            return Ok(());
        }
        let data = self.release_withheld(data)?;
        if data == "[DONE]" {
            self.decoder.done();
            return Ok(());
        }
        if let Ok(event) = serde_json::from_str(&data) {
            return self.decode(&event);
        }
        match half_characters(&data).last() {
            Some((escape, Half::High)) if data[escape.end..].starts_with('"') => {
                self.withheld = Some((data.into_owned(), escape.end));
                Ok(())
            }
            _ => self.decode_mended(&data),
        }
    }

    /// Decodes the withheld event, with the half that it lacks if `next` has that, and gives the rest of `next`.
    fn release_withheld<'n>(&mut self, next: &'n str) -> Result<Cow<'n, str>, ModelError> {
        let mut rest = Cow::Borrowed(next);
        let Some((mut withheld, at)) = self.withheld.take() else {
            return Ok(rest);
        };
        if let Some((escape, Half::Low)) = half_characters(next).next() {
            withheld.insert_str(at, &next[escape.clone()]);
            rest.to_mut().replace_range(escape, "");
        }
        self.decode_mended(&withheld)?;
        Ok(rest)
    }

    fn decode_mended(&mut self, data: &str) -> Result<(), ModelError> {
        self.decode(&parse(
            &without_half_characters(data),
            "an event of the stream",
        )?)
    }

    fn decode(&mut self, event: &Seen<'_>) -> Result<(), ModelError> {
        self.gathered.next_event();
        self.decoder.event(event, &mut self.gathered)
    }

    /// The error of an event that is marked as one, whatever its data looks like.
    fn error_event(&mut self, data: &str) -> ModelError {
        if let Err(error) = self.release_withheld("") {
            return error;
        }
        let data = without_half_characters(data);
        let event = serde_json::from_str(&data).unwrap_or(Seen::Str(Cow::Borrowed(&data)));
        self.decode(&event)
            .err()
            .unwrap_or_else(|| self.gathered.failure(&event))
    }
}

fn parse<'a>(text: &'a str, what: &str) -> Result<Seen<'a>, ModelError> {
    serde_json::from_str(text).map_err(|error| {
        ModelError::new(
            ModelErrorKind::Cut,
            format!("{what} broke off, or is not JSON: {error}"),
        )
    })
}
