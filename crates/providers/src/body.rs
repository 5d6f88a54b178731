//! From the bytes of a successful response, however they are split, to a reply. There is no I/O here.

use std::num::NonZeroUsize;

use handoff_runtime::{Draft, ModelError, ModelErrorKind, Reply};
use sse_core::{SseDecoder, SseEvent};

use crate::codec::{Codec, Decoder, RemoteFile, Seen};

const MOST_BYTES: NonZeroUsize = NonZeroUsize::new(64 * 1024 * 1024).unwrap();

pub(crate) struct Body {
    decoder: Box<dyn Decoder>,
    form: Form,
    bytes: usize,
}

enum Form {
    Stream(Box<SseDecoder>),
    Whole(Vec<u8>),
}

impl Body {
    pub(crate) fn new(codec: &dyn Codec, is_stream: bool) -> Self {
        let form =
            if is_stream { Form::Stream(SseDecoder::with_limit(MOST_BYTES).into()) } else { Form::Whole(Vec::new()) };
        Self { decoder: codec.decoder(), form, bytes: 0 }
    }

    pub(crate) fn feed(&mut self, mut piece: &[u8], draft: &mut Draft<'_>) -> Result<(), ModelError> {
        let too_long = || ModelError::new(ModelErrorKind::Other, "the reply is over 64 MiB");
        self.bytes += piece.len();
        if self.bytes > MOST_BYTES.get() {
            return Err(too_long());
        }
        match &mut self.form {
            Form::Whole(bytes) => bytes.extend_from_slice(piece),
            Form::Stream(events) => {
                while !self.decoder.has_ended()
                    && let Some(event) = events.next(&mut piece)
                {
                    let SseEvent::Message(message) = event.map_err(|_| too_long())? else { continue };
                    match message.data.trim() {
                        "" => {}
                        "[DONE]" => self.decoder.done(),
                        data if message.event == "error" && !data.starts_with('{') => {
                            return Err(crate::failure::in_reply(&data.into(), None));
                        }
                        data => {
                            let event = parse(data.as_bytes(), "an event of the stream")?;
                            self.decoder.event(&event, draft)?;
                            if message.event == "error" {
                                return Err(crate::failure::in_reply(&event.into(), None));
                            }
                        }
                    }
                }
            }
        }
        Ok(())
    }

    /// Whether the stream's end marker has come.
    pub(crate) fn has_ended(&self) -> bool {
        self.decoder.has_ended()
    }

    pub(crate) fn finish(mut self, draft: &mut Draft<'_>) -> Result<(Reply, Vec<RemoteFile>), ModelError> {
        match &self.form {
            Form::Whole(bytes) => self.decoder.whole(&parse(bytes, "the reply")?, draft)?,
            // Some servers leave out the blank line after their last event.
            Form::Stream(_) => self.feed(b"\n\n", draft)?,
        }
        let files = self.decoder.files();
        Ok((self.decoder.finish()?, files))
    }
}

fn parse<'a>(bytes: &'a [u8], what: &str) -> Result<Seen<'a>, ModelError> {
    serde_json::from_slice(bytes)
        .map_err(|error| ModelError::new(ModelErrorKind::Cut, format!("{what} broke off, or is not JSON: {error}")))
}
