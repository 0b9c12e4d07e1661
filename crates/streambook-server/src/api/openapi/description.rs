//! Makes a description from a doc comment, which was written for readers of Rust.

/// Keeps the comment up to the first later paragraph that is an example or links to a Rust item.
/// A link in the first paragraph becomes its label.
pub(super) fn from_doc_comment(comment: &str) -> String {
    let mut paragraphs = comment.split("\n\n");
    let summary = without_links(paragraphs.next().unwrap_or_default());
    let details = paragraphs.take_while(|it| !it.starts_with("```") && without_links(it) == *it);
    details.fold(summary, |text, paragraph| text + "\n\n" + paragraph)
}

fn without_links(paragraph: &str) -> String {
    let mut text = String::new();
    let mut rest = paragraph;
    while let Some((before, link)) = rest.split_once('[')
        && let Some((label, after)) = link.split_once(']')
    {
        text.extend([before, label]);
        let target = after.strip_prefix('(').and_then(|it| it.split_once(')'));
        rest = target.map_or(after, |(_, after)| after);
    }
    text + rest
}
