//! An error keeps the one behind it as its `source()`.

use std::error::Error;
use std::io;

use handoff::model::{ModelError, ModelErrorKind};
use handoff::store::Store;
use handoff::testing::{ScriptedModel, say};
use handoff::{Limits, ModelConfig, StopKind};

use crate::support::{agent, always, runtime};

/// The error, its source, the source of that, and so on.
fn chain<'a>(error: &'a (dyn Error + 'static)) -> Vec<&'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| error.source()).collect()
}

fn io_kind(error: &(dyn Error + 'static)) -> Option<io::ErrorKind> {
    let mut causes = chain(error).into_iter();
    causes.find_map(|cause| Some(cause.downcast_ref::<io::Error>()?.kind()))
}

#[tokio::test]
async fn a_failed_run_leads_to_the_models_error_and_on_to_its_cause() {
    let error = ModelError::new(ModelErrorKind::Auth, "the key cannot be read")
        .caused_by(io::Error::from(io::ErrorKind::PermissionDenied));
    let runtime = runtime(
        [agent("a")],
        ScriptedModel::new().fail("a", error),
        Limits::new(),
    );

    let error = runtime.run("Hi").await.unwrap_err();

    let model_error = error.source().unwrap().downcast_ref::<ModelError>();
    assert_eq!(model_error.unwrap().kind(), ModelErrorKind::Auth);
    assert_eq!(io_kind(&error), Some(io::ErrorKind::PermissionDenied));
}

#[tokio::test]
async fn a_guards_own_error_can_be_had_back() {
    let guarded = agent("a")
        .input_guard(|_, _| async { Err(io::Error::from(io::ErrorKind::InvalidData).into()) });
    let runtime = runtime([guarded], always(say("Hello")), Limits::new());

    let error = runtime.run("Hi").await.unwrap_err();

    assert_eq!(error.kind(), StopKind::Guard);
    assert_eq!(io_kind(&error), Some(io::ErrorKind::InvalidData));
}

#[tokio::test]
async fn a_refused_connection_is_kept_without_the_password_in_its_address() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://ann:hunter2@{}/v1", listener.local_addr().unwrap());
    drop(listener);
    let model =
        handoff::providers::HttpModel::builder(handoff::providers::Provider::OpenAiChat, "m")
            .base_url(url)
            .api_key("sk-made-up")
            .build()
            .unwrap();
    let runtime = runtime(
        [agent("a")],
        ModelConfig::new(model).retries(0),
        Limits::new(),
    );

    let error = runtime.run("Hi").await.unwrap_err();

    assert_eq!(io_kind(&error), Some(io::ErrorKind::ConnectionRefused));
    for cause in chain(&error) {
        let shown = format!("{cause} {cause:?}");
        assert!(
            !shown.contains("hunter2") && !shown.contains("sk-made-up"),
            "{shown}"
        );
    }
}

#[tokio::test]
async fn a_stores_error_has_the_databases() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "This is no database. ".repeat(100)).unwrap();

    let error = Store::open(file.path()).await.unwrap_err();

    let cause = error.source().unwrap().to_string();
    assert!(cause.contains("not a database"), "{cause}");
}
