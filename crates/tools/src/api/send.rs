//! Sending a request, and making a tool's output of the response.

use handoff_http::root_cause;
use handoff_runtime::{BoxError, ToolOutput};
use reqwest::header::{CONTENT_LENGTH, CONTENT_TYPE};
use reqwest::{Client, Method, Request, Response, StatusCode};

use crate::Extent;
use crate::http::{MAX_REDIRECTS, Text, is_text, redirect_of};

/// A redirect may not lead to another server, since the request carries keys.
pub(super) async fn send(client: &Client, mut request: Request) -> Result<Response, BoxError> {
    for _ in 0..=MAX_REDIRECTS {
        let mut next = request.try_clone().ok_or("the request cannot be copied")?;
        let response = client.execute(request).await.map_err(root_cause)?;
        let Some(url) = redirect_of(&response)? else {
            return Ok(response);
        };
        if url.origin() != next.url().origin() {
            return Err(format!(
                "the server answered {}, and a redirect to another server is not followed",
                response.status()
            )
            .into());
        }

        let keeps_method = matches!(
            response.status(),
            StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT
        );
        if !keeps_method && !next.method().is_safe() {
            // A GET in its place would look like a success, though the request may have done nothing.
            if response.status() == StatusCode::MOVED_PERMANENTLY {
                return Err("the server answered that the operation has moved, so its `url` must be changed".into());
            }
            *next.method_mut() = Method::GET;
            *next.body_mut() = None;
            next.headers_mut().remove(CONTENT_TYPE);
            next.headers_mut().remove(CONTENT_LENGTH);
        }
        *next.url_mut() = url;
        request = next;
    }
    Err(format!("the server redirects more than {MAX_REDIRECTS} times").into())
}

pub(super) async fn output_of(response: Response, extent: Extent) -> Result<ToolOutput, BoxError> {
    let status = response.status();
    // The call has had its effect, so it must not look like one to make again.
    if status.is_success() && !is_text(&response) {
        return Ok(ToolOutput::text(format!(
            "The server answered {status}, with a body that is not text."
        )));
    }
    let body = Text::of(response).await?;
    if body.is_cut && extent == Extent::Whole {
        return Err("the response is over the limit of 2 MiB".into());
    }
    let text = body.text.trim();
    let mark = if body.is_cut {
        "\n[cut: the response is over 2 MiB]"
    } else {
        ""
    };

    if status.is_success() && !text.is_empty() {
        return Ok(ToolOutput::text(format!("{text}{mark}")));
    }
    let words = format!("The server answered {status}.\n{text}{mark}");
    Ok(ToolOutput::text(words.trim_end()).failed(!status.is_success()))
}
