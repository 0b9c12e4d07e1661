//! Takes the values at some paths out of a JSON record, in one pass and without copying them.

use std::fmt;

use serde::{
    Deserialize, Serialize,
    de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor},
};
use serde_json::value::RawValue;

/// A record's values go into slots: four identity fields, then the time, then the date.
type Values<'a> = [Option<&'a RawValue>; 6];

/// A tree of the JSON paths to extract. Each node stands for one value of a record.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct PathTree {
    /// The slots that this value fills.
    slots: Vec<usize>,
    branches: Vec<Branch>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Branch {
    key: String,
    /// The key as an index into an array, from 0.
    index: Option<usize>,
    tree: PathTree,
}

impl PathTree {
    pub fn insert(&mut self, path: &[String], slot: usize) {
        let Some((key, rest)) = path.split_first() else {
            self.slots.push(slot);
            return;
        };
        if let Some(branch) = self.branches.iter_mut().find(|branch| branch.key == *key) {
            branch.tree.insert(rest, slot);
            return;
        }
        let mut tree = Self::default();
        tree.insert(rest, slot);
        self.branches.push(Branch { key: key.clone(), index: key.parse().ok(), tree });
    }

    pub fn extract<'a>(&self, record: &'a [u8]) -> serde_json::Result<Values<'a>> {
        let mut values = Values::default();
        match str::from_utf8(record) {
            // Checking the text once is quicker than checking each string in it.
            Ok(text) => self.extract_from(serde_json::Deserializer::from_str(text), &mut values)?,
            Err(_) => {
                self.extract_from(serde_json::Deserializer::from_slice(record), &mut values)?
            }
        }
        Ok(values)
    }

    fn extract_from<'a>(
        &self,
        mut json: serde_json::Deserializer<impl serde_json::de::Read<'a>>,
        values: &mut Values<'a>,
    ) -> serde_json::Result<()> {
        json.deserialize_any(Extractor { tree: self, values })?;
        json.end()
    }

    /// Stores a scalar in this node's slots, or descends into an object or an array.
    fn visit<'a>(&self, value: &'a RawValue, values: &mut Values<'a>) -> serde_json::Result<()> {
        if !value.get().starts_with(['{', '[']) {
            for slot in &self.slots {
                values[*slot] = Some(value);
            }
        } else if !self.branches.is_empty() {
            self.extract_from(serde_json::Deserializer::from_str(value.get()), values)?;
        }
        Ok(())
    }
}

/// Visits an object or an array, and fills the slots that `tree` names.
struct Extractor<'w, 'a> {
    tree: &'w PathTree,
    values: &'w mut Values<'a>,
}

impl<'de> Visitor<'de> for Extractor<'_, 'de> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a record")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(tree) = map.next_key_seed(KeyLookup(self.tree))? {
            match tree {
                Some(tree) => {
                    tree.visit(map.next_value()?, self.values).map_err(serde::de::Error::custom)?
                }
                None => {
                    map.next_value::<IgnoredAny>()?;
                }
            }
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let mut index = 0;
        while let Some(item) = items.next_element()? {
            if let Some(branch) = self.tree.branches.iter().find(|it| it.index == Some(index)) {
                branch.tree.visit(item, self.values).map_err(serde::de::Error::custom)?;
            }
            index += 1;
        }
        Ok(())
    }
}

/// Looks a key up without copying it. Case matters, since exchanges use both `s` and `S`.
struct KeyLookup<'w>(&'w PathTree);

impl<'de, 'w> DeserializeSeed<'de> for KeyLookup<'w> {
    type Value = Option<&'w PathTree>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl<'w> Visitor<'_> for KeyLookup<'w> {
    type Value = Option<&'w PathTree>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a key")
    }

    fn visit_str<E>(self, key: &str) -> Result<Self::Value, E> {
        Ok(self.0.branches.iter().find(|branch| branch.key == key).map(|branch| &branch.tree))
    }
}
