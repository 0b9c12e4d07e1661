//! The status page. Its files reveal nothing about the store, because the script fetches all data
//! from the API with the reader's token.

use axum::{Router, extract::OriginalUri, http::header, response::IntoResponse, routing::get};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

/// With trusted types, the browser itself refuses to parse a script's string as HTML.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";
const SCRIPT: &str = "text/javascript; charset=utf-8";
const FILES: [(&str, &str, &str); 8] = [
    ("/page/icon.svg", "image/svg+xml", include_str!("icon.svg")),
    ("/page/style.css", "text/css; charset=utf-8", include_str!("style.css")),
    ("/page/api.js", SCRIPT, include_str!("api.js")),
    ("/page/detail.js", SCRIPT, include_str!("detail.js")),
    ("/page/followers.js", SCRIPT, include_str!("followers.js")),
    ("/page/feeds.js", SCRIPT, include_str!("feeds.js")),
    ("/page/main.js", SCRIPT, include_str!("main.js")),
    ("/page/show.js", SCRIPT, include_str!("show.js")),
];
const ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'%').remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub(crate) fn routes() -> Router {
    let mut router = Router::new().route("/", get(index));
    for (path, content_type, text) in FILES {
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
