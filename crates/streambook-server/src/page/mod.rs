//! The catalog's browser. Its files reveal nothing about the store, because the scripts fetch all data
//! from the API with the reader's token.

use axum::{Router, extract::OriginalUri, http::header, response::IntoResponse, routing::get};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

/// With trusted types, the browser itself refuses to parse a script's string as HTML.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

/// Returns the path, the content type and the text of a script.
macro_rules! script {
    ($name:literal) => {
        (concat!("/page/", $name), "text/javascript; charset=utf-8", include_str!($name))
    };
}

const FILES: &[(&str, &str, &str)] = &[
    ("/page/icon.svg", "image/svg+xml", include_str!("icon.svg")),
    ("/page/style.css", "text/css; charset=utf-8", include_str!("style.css")),
    script!("address.js"),
    script!("attention.js"),
    script!("client.js"),
    script!("dom.js"),
    script!("format.js"),
    script!("frame.js"),
    script!("keys.js"),
    script!("main.js"),
    script!("moment.js"),
    script!("names.js"),
    script!("paging.js"),
    script!("poll.js"),
    script!("screens.js"),
    script!("screens/feed.js"),
    script!("screens/feeds.js"),
    script!("screens/health.js"),
    script!("screens/history.js"),
    script!("screens/log.js"),
    script!("screens/namespaces.js"),
    script!("screens/outages.js"),
    script!("screens/resolution.js"),
    script!("screens/search.js"),
    script!("screens/stream.js"),
    script!("screens/tables.js"),
    script!("screens/verdict.js"),
    script!("state.js"),
    script!("widgets.js"),
];
const ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'%').remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub(crate) fn routes() -> Router {
    let mut router = Router::new().route("/", get(index));
    for &(path, content_type, text) in FILES {
        router =
            router.route(path, get(async move || ([(header::CONTENT_TYPE, content_type)], text)));
    }
    router
}

async fn index(OriginalUri(uri): OriginalUri) -> impl IntoResponse {
    // Nested at `/catalog`, the page has no trailing slash, so its links must repeat that segment.
    let here = match uri.path().rsplit('/').next().unwrap_or_default() {
        "" => ".".to_owned(),
        segment => format!("./{}", utf8_percent_encode(segment, ESCAPED)),
    };
    let headers = [
        (header::CONTENT_TYPE, "text/html; charset=utf-8"),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::REFERRER_POLICY, "no-referrer"),
    ];
    (headers, include_str!("index.html").replace("{here}", &here))
}
