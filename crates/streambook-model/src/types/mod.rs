//! The values that callers pass in and get back.

mod calendar;
mod consumer;
mod cursor;
mod feed;
mod kv;
mod namespace;
mod policy;
mod presence;
mod presence_row;
mod properties;
mod search;
mod silence;
mod stream;
mod table;
mod token;
mod transition;
mod uptime;
mod work;

pub use self::{
    calendar::*, consumer::*, cursor::*, feed::*, kv::*, namespace::*, policy::*, presence::*,
    presence_row::*, properties::*, search::*, silence::*, stream::*, table::*, token::*,
    transition::*, uptime::*, work::*,
};

/// Defines an enum that prints, parses and serializes as its variants' names in lower snake case.
macro_rules! keyword_enum {
    ($(#[$doc:meta])* pub enum $name:ident { $($variants:tt)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize)]
        #[derive(strum::Display, strum::IntoStaticStr, strum::EnumString, strum::VariantNames)]
        #[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
        #[serde(rename_all = "snake_case")]
        #[strum(serialize_all = "snake_case", ascii_case_insensitive)]
        #[strum(parse_err_ty = crate::Error, parse_err_fn = crate::types::unknown_keyword::<Self>)]
        #[non_exhaustive]
        pub enum $name { $($variants)* }
    };
}
pub(crate) use keyword_enum;

/// Replaces strum's own parse error, which would put that crate in the API.
pub(crate) fn unknown_keyword<T: strum::VariantNames>(text: &str) -> crate::Error {
    crate::Error::invalid(format!("{text:?} is not one of {}", T::VARIANTS.join(", ")))
}
