//! Runs Streambook's appliers over its log: generations, rebuild, replay and comparison.
