//! Turns event files into Streambook observations, and spreadsheets into declarations.
