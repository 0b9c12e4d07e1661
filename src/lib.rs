//! An event-sourced stream catalog to embed in a storage node.
