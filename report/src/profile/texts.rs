//! Interned strings.

use std::sync::Arc;

use foldhash::HashMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TextId(pub u32);

/// Strings as they were recorded. Making them safe to show is the job of each renderer.
#[derive(Default)]
pub struct Texts {
    all: Vec<Arc<str>>,
    ids: HashMap<Arc<str>, TextId>,
}

impl Texts {
    pub fn intern(&mut self, text: &str) -> TextId {
        self.find(text).unwrap_or_else(|| {
            let (id, text) = (TextId(self.all.len() as u32), Arc::<str>::from(text));
            self.all.push(text.clone());
            self.ids.insert(text, id);
            id
        })
    }

    pub fn find(&self, text: &str) -> Option<TextId> {
        self.ids.get(text).copied()
    }

    pub fn get(&self, id: TextId) -> &Arc<str> {
        &self.all[id.0 as usize]
    }

    pub fn count(&self) -> usize {
        self.all.len()
    }
}
