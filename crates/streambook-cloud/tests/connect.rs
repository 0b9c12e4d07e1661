//! Which settings are enough to connect. Connecting makes no request.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

use streambook::{ErrorCode, Result, bucket::Connector};
use streambook_cloud::Cloud;

const ENDPOINT: &str = "http://127.0.0.1:1";

fn connect(url: &str, settings: &[(&str, &str)]) -> Result<String> {
    let endpoints = ["AWS_ENDPOINT", "AZURE_ENDPOINT", "GOOGLE_BASE_URL"].map(|it| (it, ENDPOINT));
    let cloud = Cloud::new(endpoints.iter().chain(settings).copied());
    cloud.connect(&url.parse()?).map(|bucket| format!("{cloud:?} {bucket:?}"))
}

#[test]
fn each_cloud_needs_whole_credentials_and_shows_none() {
    let google = r#"{"private_key": "dummy", "private_key_id": "dummy", "client_email": "dummy", "disable_oauth": true}"#;
    for (url, settings) in [
        (
            "s3://bucket/prefix",
            [("AWS_ACCESS_KEY_ID", "dummy"), ("AWS_SECRET_ACCESS_KEY", "dummy")],
        ),
        (
            "gs://bucket/prefix",
            [("GOOGLE_ALLOW_HTTP", "true"), ("GOOGLE_SERVICE_ACCOUNT_KEY", google)],
        ),
        (
            "az://container",
            [("AZURE_STORAGE_ACCOUNT_NAME", "account"), ("AZURE_STORAGE_TOKEN", "dummy")],
        ),
    ] {
        assert!(!connect(url, &settings).unwrap().contains("dummy"));
        let refusal = connect(url, &[settings[0], (settings[1].0, "")]).unwrap_err();
        assert!(refusal.to_string().contains("there are no credentials"), "{refusal}");
    }
    assert_eq!(connect("ftp://host/prefix", &[]).unwrap_err().code(), ErrorCode::InvalidArgument);
}

#[test]
fn a_key_that_was_given_in_place_of_its_file_is_not_repeated() {
    let json = "{\n  \"type\": \"service_account\",\n  \"unusual\": \"dummy\"\n}";
    for name in ["GOOGLE_SERVICE_ACCOUNT", "GOOGLE_APPLICATION_CREDENTIALS"] {
        let refusal = connect("gs://bucket", &[(name, json)]).unwrap_err();
        assert!(!refusal.to_string().contains("dummy"), "{refusal}");
    }
}
