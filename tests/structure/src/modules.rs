//! Reads a crate's modules, and finds which module defines each name that another one uses.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::Context;
use proc_macro2::{TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Attribute, Item, UseTree, Visibility};

/// A path's segments. The path of a module starts with `crate`.
pub(crate) type Segments = Vec<String>;

/// A module uses a name that another module defines.
pub(crate) struct Use {
    pub(crate) user: Segments,
    pub(crate) owner: Segments,
    /// `None` if the owner is imported as a whole.
    pub(crate) name: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Mention {
    Import,
    ReExport,
    Code,
}

/// What one module's own code declares and mentions. Paths are as written.
#[derive(Default)]
struct Module {
    defines: BTreeSet<String>,
    imports: BTreeMap<String, Segments>,
    glob_imports: Vec<Segments>,
    mentions: Vec<(Segments, Mention)>,
    /// The type of each `impl` block that implements no trait.
    inherent_impls: Vec<String>,
}

/// What a path leads to: a module, or with a name an item in that module.
type Definition = (Segments, Option<String>);

/// All modules of one crate.
#[derive(Default)]
pub(crate) struct Modules(BTreeMap<Segments, Module>);

impl Modules {
    /// Reads the crate whose `lib.rs` or `main.rs` is in `source`.
    pub(crate) fn read(source: &Path) -> anyhow::Result<Self> {
        let library = source.join("lib.rs");
        let root = if library.exists() { library } else { source.join("main.rs") };
        let mut modules = Self::default();
        modules.add(vec!["crate".to_owned()], &parse(&root)?, source)?;
        Ok(modules)
    }

    /// Adds a module, and its children, whose files are in `folder`.
    fn add(&mut self, path: Segments, items: &[Item], folder: &Path) -> anyhow::Result<()> {
        let mut module = Module::default();
        for item in items {
            let Item::Mod(child) = item else {
                module.defines.extend(defined_name(item));
                module.visit_item(item);
                continue;
            };
            if is_for_tests(&child.attrs) {
                continue;
            }
            let name = child.ident.to_string();
            let child_folder = folder.join(name.trim_start_matches("r#"));
            let file = child_folder.with_extension("rs");
            let child_items = match &child.content {
                Some((_, items)) => items,
                None if file.exists() => &parse(&file)?,
                None => &parse(&child_folder.join("mod.rs"))?,
            };
            self.add([&path[..], &[name]].concat(), child_items, &child_folder)?;
        }
        self.0.insert(path, module);
        Ok(())
    }

    pub(crate) fn uses(&self) -> Vec<Use> {
        let mut uses = Vec::new();
        for (user, module) in &self.0 {
            for (path, mention) in &module.mentions {
                let Some((owner, name)) = self.resolve(user, path, &mut Vec::new()) else {
                    continue;
                };
                let counts = match mention {
                    Mention::Import => true,
                    Mention::ReExport => !owner.starts_with(user),
                    // Otherwise it is `pub(super)`, or a variable with the name of a module.
                    Mention::Code => name.is_some(),
                };
                if counts && owner != *user {
                    uses.push(Use { user: user.clone(), owner, name });
                }
            }
        }
        uses
    }

    pub(crate) fn defining(&self, name: &str) -> Option<&Segments> {
        self.0.iter().find(|(_, module)| module.defines.contains(name)).map(|(path, _)| path)
    }

    pub(crate) fn count_inherent_impls(&self, name: &str) -> usize {
        let all = self.0.values().flat_map(|module| &module.inherent_impls);
        all.filter(|implemented| *implemented == name).count()
    }

    /// `None` for a path that leaves the crate. `open` holds the look-ups in progress, because
    /// glob imports can lead in a circle.
    fn resolve(
        &self,
        from: &Segments,
        path: &[String],
        open: &mut Vec<(Segments, String)>,
    ) -> Option<Definition> {
        let Some((first, rest)) = path.split_first() else { return Some((from.clone(), None)) };
        let child = [&from[..], &path[..1]].concat();
        let next = match first.as_str() {
            "crate" => from[..1].to_vec(),
            "super" => from[..from.len() - 1].to_vec(),
            "self" => from.clone(),
            _ if self.0.contains_key(&child) => child,
            _ => match self.look_up(from, first, open)? {
                (module, None) => module,
                item => return Some(item),
            },
        };
        self.resolve(&next, rest, open)
    }

    /// Finds a name that a module defines or imports.
    fn look_up(
        &self,
        place: &Segments,
        name: &String,
        open: &mut Vec<(Segments, String)>,
    ) -> Option<Definition> {
        let module = self.0.get(place)?;
        if module.defines.contains(name) {
            return Some((place.clone(), Some(name.clone())));
        }
        let look_up = (place.clone(), name.clone());
        if open.contains(&look_up) {
            return None;
        }
        open.push(look_up);
        let found = match module.imports.get(name) {
            Some(path) => self.resolve(place, path, open),
            None => module.glob_imports.iter().find_map(|glob| {
                let (source, None) = self.resolve(place, glob, open)? else { return None };
                self.look_up(&source, name, open)
            }),
        };
        open.pop();
        found
    }
}

impl Module {
    fn import(&mut self, mut path: Segments, tree: &UseTree, mention: Mention) {
        let (last, alias) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.import(path, &step.tree, mention);
            }
            UseTree::Group(group) => {
                return group.items.iter().for_each(|it| self.import(path.clone(), it, mention));
            }
            UseTree::Glob(_) => return self.glob_imports.push(path),
            UseTree::Name(name) => (&name.ident, None),
            UseTree::Rename(rename) => (&rename.ident, Some(rename.rename.to_string())),
        };
        if last != "self" {
            path.push(last.to_string());
        }
        self.imports.extend(alias.or(path.last().cloned()).map(|name| (name, path.clone())));
        self.mentions.push((path, mention));
    }

    /// Notes the paths among a macro's arguments, which syn does not parse.
    fn scan(&mut self, tokens: TokenStream) {
        let mut path = Segments::new();
        let mut colons = 0;
        for token in tokens {
            if matches!(&token, TokenTree::Punct(mark) if mark.as_char() == ':') {
                colons += 1;
                continue;
            }
            if std::mem::take(&mut colons) != 2 {
                self.note_scanned(std::mem::take(&mut path));
            }
            match token {
                TokenTree::Ident(segment) => path.push(segment.to_string()),
                TokenTree::Group(group) => self.scan(group.stream()),
                TokenTree::Punct(_) | TokenTree::Literal(_) => {}
            }
        }
        self.note_scanned(path);
    }

    /// A lone word in lower case is most likely a field or a variable.
    fn note_scanned(&mut self, path: Segments) {
        if path.len() > 1 || path.iter().any(|word| word.starts_with(char::is_uppercase)) {
            self.mentions.push((path, Mention::Code));
        }
    }
}

impl Visit<'_> for Module {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        let is_private = matches!(item.vis, Visibility::Inherited);
        let mention = if is_private { Mention::Import } else { Mention::ReExport };
        if !is_for_tests(&item.attrs) {
            self.import(Segments::new(), &item.tree, mention);
        }
    }

    fn visit_item_fn(&mut self, item: &syn::ItemFn) {
        if !is_for_tests(&item.attrs) {
            visit::visit_item_fn(self, item);
        }
    }

    fn visit_item_impl(&mut self, item: &syn::ItemImpl) {
        if is_for_tests(&item.attrs) {
            return;
        }
        if let (None, syn::Type::Path(own)) = (&item.trait_, &*item.self_ty) {
            self.inherent_impls.extend(own.path.segments.last().map(|last| last.ident.to_string()));
        }
        visit::visit_item_impl(self, item);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        let segments = path.segments.iter().map(|segment| segment.ident.to_string());
        self.mentions.push((segments.collect(), Mention::Code));
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.scan(call.tokens.clone());
        visit::visit_macro(self, call);
    }
}

fn parse(file: &Path) -> anyhow::Result<Vec<Item>> {
    let context = || format!("cannot read {}", file.display());
    let text = std::fs::read_to_string(file).with_context(context)?;
    Ok(syn::parse_file(&text).with_context(context)?.items)
}

fn is_for_tests(attributes: &[Attribute]) -> bool {
    let mut conditions = attributes.iter().filter(|attribute| attribute.path().is_ident("cfg"));
    conditions.any(|condition| condition.parse_args::<syn::Ident>().is_ok_and(|it| it == "test"))
}

fn defined_name(item: &Item) -> Option<String> {
    let name = match item {
        Item::Const(item) => &item.ident,
        Item::Enum(item) => &item.ident,
        Item::Fn(item) => &item.sig.ident,
        Item::Macro(item) => item.ident.as_ref()?,
        Item::Static(item) => &item.ident,
        Item::Struct(item) => &item.ident,
        Item::Trait(item) => &item.ident,
        Item::Type(item) => &item.ident,
        _ => return None,
    };
    Some(name.to_string())
}
