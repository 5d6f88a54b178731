//! The floor: a reqwest loop that serialises the requests that Handoff sent, sends them in turn, and parses each reply.

use serde_json::Value;

fn main() {
    let job = peers::Job::given();
    job.block_on(work(&job));
}

async fn work(job: &peers::Job) {
    let mut requests: Vec<Value> =
        serde_json::from_slice(&std::fs::read(job.text("requests")).unwrap()).unwrap();
    requests
        .iter_mut()
        .for_each(|request| request["model"] = job.text("model").into());
    let (requests, url) = (
        &*requests.leak(),
        reqwest::Url::parse(&format!("{}/chat/completions", job.text("url"))).unwrap(),
    );
    let client = reqwest::Client::builder()
        .tls_certs_only([])
        .build()
        .unwrap();
    let is_streamed = job.is("streamed");
    job.time(true, || {
        let (client, url) = (client.clone(), url.clone());
        async move {
            let mut tokens = 0;
            for request in requests {
                let sent = client
                    .post(url.clone())
                    .bearer_auth("key")
                    .json(request)
                    .send();
                let response = sent.await.ok()?;
                let reply = if is_streamed {
                    last_event(response).await?
                } else {
                    response.json().await.ok()?
                };
                tokens += reply["usage"]["total_tokens"].as_u64()?;
            }
            Some(tokens)
        }
    })
    .await;
}

/// It parses each event as it comes.
async fn last_event(mut response: reqwest::Response) -> Option<Value> {
    let mut unread = String::new();
    let mut last = None;
    while let Some(bytes) = response.chunk().await.ok()? {
        unread += str::from_utf8(&bytes).ok()?;
        while let Some(end) = unread.find("\n\n") {
            last = serde_json::from_str(&unread["data: ".len()..end])
                .ok()
                .or(last);
            unread.drain(..end + 2);
        }
    }
    last
}
