//! The files and pipes that are read.

use std::{
    convert::Infallible,
    fmt,
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
    str::FromStr,
};

use crate::messages::path_name;

/// The bytes of an input, possibly after decompression or decoding.
pub(crate) type Reader<'a> = Box<dyn Read + Send + 'a>;

/// Where bytes come from. Parses from a path, or from `-`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Input {
    /// A file, or a directory with everything under it.
    Path(PathBuf),
    /// Standard input.
    Stdin,
}

impl Input {
    pub(crate) fn open(&self) -> io::Result<Reader<'static>> {
        Ok(match self {
            Self::Path(path) => Box::new(File::open(path)?),
            Self::Stdin => Box::new(io::stdin()),
        })
    }
}

impl From<PathBuf> for Input {
    fn from(path: PathBuf) -> Self {
        if path.as_os_str() == "-" { Self::Stdin } else { Self::Path(path) }
    }
}

impl From<&Path> for Input {
    fn from(path: &Path) -> Self {
        path.to_owned().into()
    }
}

impl FromStr for Input {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(Path::new(text).into())
    }
}

impl fmt::Display for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Path(path) => f.pad(&path_name(path)),
            Self::Stdin => f.pad("standard input"),
        }
    }
}
