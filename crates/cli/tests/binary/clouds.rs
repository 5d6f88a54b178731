//! Each cloud's own credentials, against servers on loopback that check signatures and let tokens expire.
//!
//! Every test names its credentials and their endpoint, so that no library looks for a machine's metadata service.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::response::Response;
use hmac::{Hmac, KeyInit, Mac};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::mock::{self, Mock, Received};
use crate::scene::{Ended, Scene};

const SECRET: &str = "secret-0123456789";

fn header<'a>(request: &'a Received, name: &str) -> &'a str {
    request
        .headers
        .get(name)
        .map_or("", |value| value.to_str().unwrap())
}

fn claude() -> Response {
    let usage = json!({"input_tokens": 100, "output_tokens": 10});
    mock::json(
        200,
        json!({"content": [{"type": "text", "text": "Hi."}], "stop_reason": "end_turn", "usage": usage}),
    )
}

/// A chain of three calls to this model.
async fn scene(model: &str) -> Scene {
    let scene = Scene::new("")
        .await
        .with("AWS_EC2_METADATA_DISABLED", "true");
    let agents =
        "{a: {description: A., then: b}, b: {description: B., then: c}, c: {description: C.}}";
    scene.write(
        "team.yaml",
        format!("models: {{default: {model}}}\nlimits: {{cost: 1}}\nagents: {agents}\n"),
    );
    scene
}

/// Runs with every log on, none of which may hold a secret.
async fn run(scene: Scene) -> Ended {
    let scene = scene.with("RUST_LOG", "trace");
    let ended = scene.run(&["run", "team.yaml", "Hello."]).await;
    let leak = ended
        .stderr
        .lines()
        .chain(ended.stdout.lines())
        .find(|line| line.contains(SECRET));
    assert_eq!(leak, None);
    ended
}

fn assert_answered(ended: &Ended) {
    let errors: Vec<_> = ended
        .stderr
        .lines()
        .filter(|line| line.contains("error"))
        .collect();
    assert_eq!(
        (ended.code, ended.stdout.trim()),
        (Some(0), "Hi."),
        "{errors:#?}"
    );
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Whether a request is signed with `SECRET` for Bedrock in eu-west-1, worked out from what arrived as AWS describes it.
fn is_signed(request: &Received) -> bool {
    let field = |name: &str| {
        header(request, "authorization")
            .split([' ', ','])
            .find_map(|part| part.strip_prefix(name))
    };
    let (Some(names), Some(signature)) = (field("SignedHeaders="), field("Signature=")) else {
        return false;
    };
    let headers: String = names
        .split(';')
        .map(|name| format!("{name}:{}\n", header(request, name)))
        .collect();
    let canonical = format!(
        "POST\n{}\n\n{headers}\n{names}\n{}",
        request.uri,
        hex(&Sha256::digest(&request.bytes))
    );

    let time = header(request, "x-amz-date");
    let scope = format!("{}/eu-west-1/bedrock/aws4_request", &time[..8]);
    let signed = format!(
        "AWS4-HMAC-SHA256\n{time}\n{scope}\n{}",
        hex(&Sha256::digest(canonical))
    );
    let hmac = |key: Vec<u8>, text: &str| {
        Hmac::<Sha256>::new_from_slice(&key)
            .unwrap()
            .chain_update(text)
            .finalize()
            .into_bytes()
            .to_vec()
    };
    let wanted = scope
        .split('/')
        .chain([&*signed])
        .fold(format!("AWS4{SECRET}").into_bytes(), hmac);
    names.contains("host") && signature == hex(&wanted)
}

/// As AWS does, a refusal quotes the request's token.
async fn bedrock(
    is_expired: impl Fn(&str, usize) -> bool + Send + Sync + 'static,
) -> (Mock, Scene) {
    let server = Mock::start(move |request, number| {
        let token = header(request, "x-amz-security-token");
        if is_signed(request) && !is_expired(token, number) {
            claude()
        } else {
            mock::json(403, json!({"message": format!("The signature or x-amz-security-token:{token} is invalid")}))
        }
    })
    .await;
    let model = format!(
        "{{model: 'bedrock:eu.anthropic.claude-sonnet-5-6', base_url: '{}'}}",
        server.url
    );
    (server, scene(&model).await.with("AWS_REGION", "eu-west-1"))
}

/// Gives out numbered tokens.
async fn issuer(body: impl Fn(String) -> Value + Send + Sync + 'static) -> Mock {
    Mock::start(move |_, number| mock::json(200, body(format!("{SECRET}-token-{number}")))).await
}

/// The first token is good for the first call alone.
fn has_expired(token: &str, requests_before: usize) -> bool {
    !token.ends_with(if requests_before == 0 {
        "-token-0"
    } else {
        "-token-1"
    })
}

#[tokio::test]
async fn bedrock_requests_are_signed_and_a_wrong_key_shows_no_token() {
    let with_key = |scene: Scene, secret: &str| {
        let scene = scene
            .with("AWS_ACCESS_KEY_ID", "AKIDEXAMPLE")
            .with("AWS_SECRET_ACCESS_KEY", secret);
        scene.with("AWS_SESSION_TOKEN", &format!("{SECRET}-session"))
    };
    let (server, scene) = bedrock(|_, _| false).await;
    assert_answered(&run(with_key(scene, SECRET)).await);
    assert_eq!(server.received().len(), 3);

    let (server, scene) = bedrock(|_, _| false).await;
    let ended = run(with_key(scene, "wrong")).await;
    assert!(
        ended.stderr.contains("HTTP 403") && ended.stderr.contains("check the AWS credentials")
    );
    assert_eq!(server.received().len(), 2);
}

#[tokio::test]
async fn a_containers_aws_credentials_are_kept_until_they_are_refused() {
    let issuer = issuer(|token| {
        json!({"AccessKeyId": "ASIAEXAMPLE", "SecretAccessKey": SECRET, "Token": token, "Expiration": "2100-01-01T00:00:00Z"})
    })
    .await;
    let (server, scene) = bedrock(has_expired).await;
    assert_answered(&run(scene.with("AWS_CONTAINER_CREDENTIALS_FULL_URI", &issuer.url)).await);
    assert_eq!((issuer.received().len(), server.received().len()), (2, 4));
}

#[cfg(unix)]
#[tokio::test]
async fn a_profiles_credential_process_gets_no_key() {
    let (_server, scene) = bedrock(|_, _| false).await;
    let credentials =
        json!({"Version": 1, "AccessKeyId": "AKIDEXAMPLE", "SecretAccessKey": SECRET});
    let seen = scene.path("seen");
    scene.write(
        "fetch.sh",
        format!("env > {}\necho '{credentials}'\n", seen.display()),
    );
    scene.write(
        "config",
        format!(
            "[default]\ncredential_process = sh {}\n",
            scene.path("fetch.sh").display()
        ),
    );
    let config = scene.path("config");
    let scene = scene
        .with("AWS_CONFIG_FILE", config.to_str().unwrap())
        .with("OPENAI_API_KEY", SECRET);
    assert_answered(&scene.run(&["run", "team.yaml", "Hello."]).await);
    let seen = std::fs::read_to_string(seen).unwrap();
    assert!(
        seen.contains("AWS_REGION") && !seen.contains("_KEY"),
        "{seen}"
    );
}

async fn behind_tokens(is_expired: impl Fn(&str, usize) -> bool + Send + Sync + 'static) -> Mock {
    Mock::start(
        move |request, number| match header(request, "authorization") {
            token if is_expired(token, number) => mock::json(
                401,
                json!({"error": {"message": format!("{token} has expired")}}),
            ),
            _ => claude(),
        },
    )
    .await
}

#[tokio::test]
async fn vertex_gets_a_token_from_the_default_credentials_and_a_new_one_when_that_is_refused() {
    let issuer =
        issuer(|token| json!({"access_token": token, "token_type": "Bearer", "expires_in": 3600}))
            .await;
    let server = behind_tokens(has_expired).await;
    let scene = scene(&format!(
        "{{model: 'vertex:claude-sonnet-5-6', base_url: '{}'}}",
        server.url
    ))
    .await;
    let login = json!({"type": "authorized_user", "client_id": "id", "client_secret": SECRET, "refresh_token": SECRET,
        "token_uri": issuer.url, "quota_project_id": "payer"});
    scene.write("login.json", login.to_string());
    let file = scene.path("login.json");
    let scene = scene
        .with("GOOGLE_APPLICATION_CREDENTIALS", file.to_str().unwrap())
        .with("GOOGLE_CLOUD_PROJECT", "acme");
    assert_answered(&run(scene).await);

    let request = &server.received()[0];
    assert_eq!((issuer.received().len(), server.received().len()), (2, 4));
    assert!(
        request
            .uri
            .starts_with("/v1/projects/acme/locations/global/")
            && header(request, "x-goog-user-project") == "payer"
    );
}

async fn azure(server: &Mock, issuer: &Mock) -> Ended {
    let scene = scene("'azure:claude-sonnet-5-6'")
        .await
        .with("AZURE_OPENAI_ENDPOINT", &server.url);
    run(scene
        .with("IDENTITY_ENDPOINT", &issuer.url)
        .with("IDENTITY_HEADER", "identity"))
    .await
}

async fn entra(lifetime: i64) -> Mock {
    issuer(move |token| {
        let expiry = jiff::Timestamp::now().as_second() + lifetime;
        json!({"access_token": token, "token_type": "Bearer", "expires_on": expiry.to_string(), "resource": "any"})
    })
    .await
}

#[tokio::test]
async fn azure_gets_a_token_from_a_managed_identity_and_a_new_one_when_that_is_refused() {
    let (server, issuer) = (behind_tokens(has_expired).await, entra(3600).await);
    assert_answered(&azure(&server, &issuer).await);
    assert_eq!((issuer.received().len(), server.received().len()), (2, 4));
    assert!(issuer.received()[0].uri.contains("ai.azure.com"));
}

#[tokio::test]
async fn a_token_that_is_about_to_expire_is_replaced_before_it_is_refused() {
    let refusals = Arc::new(AtomicUsize::new(0));
    let counted = refusals.clone();
    let server = behind_tokens(move |token, number| {
        let is_old = !token.ends_with(&format!("-token-{number}"));
        counted.fetch_add(is_old.into(), Ordering::SeqCst);
        is_old
    })
    .await;
    assert_answered(&azure(&server, &entra(30).await).await);
    assert_eq!(refusals.load(Ordering::SeqCst), 0);
}

#[tokio::test]
async fn what_a_clouds_address_lacks_passes_check_and_stops_a_run_before_any_call() {
    for (model, setting) in [
        ("azure:gpt-6-luna", "AZURE_OPENAI_ENDPOINT"),
        ("bedrock:us.anthropic.claude-sonnet-5-6", "AWS_REGION"),
        ("vertex:gemini-3.8-flash", "GOOGLE_CLOUD_PROJECT"),
    ] {
        let scene = scene(&format!(
            "{{model: '{model}', api_key_env: MODEL_KEY, proxy: '${{MODEL_URL}}'}}"
        ))
        .await;
        assert_eq!(scene.run(&["check", "team.yaml"]).await.code, Some(0));
        let ended = scene.run(&["run", "team.yaml", "Hello."]).await;
        assert!(
            ended.code == Some(2) && ended.stderr.contains(setting),
            "{}",
            ended.stderr
        );
        assert!(scene.model.received().is_empty());
    }
}
