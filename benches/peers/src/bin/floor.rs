//! The floor: a reqwest loop that serialises the requests that Handoff sent, sends them in turn, and parses each reply.

use serde_json::Value;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let job = peers::Job::given();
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
    job.time(true, || {
        let (client, url) = (client.clone(), url.clone());
        async move {
            let mut tokens = 0;
            for request in requests {
                let reply: Value = client
                    .post(url.clone())
                    .bearer_auth("key")
                    .json(request)
                    .send()
                    .await
                    .ok()?
                    .json()
                    .await
                    .ok()?;
                tokens += reply["usage"]["total_tokens"].as_u64()?;
            }
            Some(tokens)
        }
    })
    .await;
}
