//! Reads a contract's trait, and explains what cannot be a queued operation.

use proc_macro2::TokenStream;
use syn::{
    Error, FnArg, GenericArgument, Ident, ItemTrait, Pat, PathArguments, PathSegment, ReceiverKind,
    Result, ReturnType, TraitItem, TraitItemFn, Type,
};

pub(crate) struct Declaration {
    /// Without its operations.
    pub(crate) item: ItemTrait,
    pub(crate) postcard: bool,
    pub(crate) operations: Vec<Operation>,
}

pub(crate) struct Operation {
    pub(crate) method: TraitItemFn,
    /// Those after `&self`.
    pub(crate) parameters: Vec<Parameter>,
}

pub(crate) enum Parameter {
    /// `&Call`, which the host supplies.
    Call,
    Argument(Ident, Box<Type>),
}

impl Declaration {
    pub(crate) fn read(options: TokenStream, item: TokenStream) -> Result<Self> {
        let postcard = match options.to_string().as_str() {
            "" | "json" => false,
            "postcard" => true,
            _ => return Err(Error::new_spanned(options, "the options are `json` and `postcard`")),
        };
        let mut item: ItemTrait = syn::parse2(item)?;
        if !item.generics.params.is_empty() {
            let cause = "a contract cannot be generic: it publishes one schema for each argument";
            return Err(Error::new_spanned(item.generics, cause));
        }
        let operations = item.items.drain(..).map(Operation::read).collect::<Result<_>>()?;
        Ok(Self { item, postcard, operations })
    }
}

impl Operation {
    fn read(item: TraitItem) -> Result<Self> {
        let TraitItem::Fn(method) = item else {
            return Err(Error::new_spanned(item, "a contract holds only operations"));
        };
        let signature = &method.sig;
        if let ReturnType::Type(_, returned) = &signature.output
            && !carries_no_value(returned)
        {
            let cause = "a queued operation cannot return a value: its caller has gone on long \
                before it runs. Return nothing, `Outcome` or `Result<(), E>`, and send the answer \
                to a reply queue";
            return Err(Error::new_spanned(returned, cause));
        }
        let shares_self = signature
            .receiver()
            .is_some_and(|receiver| matches!(receiver.kind, ReceiverKind::Reference(_, _, None)));
        let cause = if signature.asyncness.is_none() {
            "an operation is an `async fn`, so that leases are renewed while it runs"
        } else if !shares_self {
            "an operation takes `&self`, since calls run side by side; keep state in a `Mutex`"
        } else if !signature.generics.params.is_empty() {
            "an operation cannot be generic: it publishes one schema for each argument"
        } else if signature.ident == "new" || signature.ident == "with" {
            "the client has a method of this name; add `_`, which does not count in a call"
        } else {
            let parameters = signature.inputs.iter().skip(1).map(Parameter::read);
            return Ok(Self { parameters: parameters.collect::<Result<_>>()?, method });
        };
        Err(Error::new_spanned(signature, cause))
    }

    pub(crate) fn arguments(&self) -> (Vec<&Ident>, Vec<&Type>) {
        let arguments = self.parameters.iter().filter_map(|parameter| match parameter {
            Parameter::Call => None,
            Parameter::Argument(name, kind) => Some((name, &**kind)),
        });
        arguments.unzip()
    }
}

impl Parameter {
    fn read(input: &FnArg) -> Result<Self> {
        let unnamed = || Error::new_spanned(input, "an argument travels by its name; give it one");
        let FnArg::Typed(typed) = input else { return Err(unnamed()) };
        match (&*typed.pat, &*typed.ty) {
            (_, Type::Reference(to)) if name(&to.elem).is_some_and(|to| to.ident == "Call") => {
                Ok(Self::Call)
            }
            (_, Type::Reference(_) | Type::ImplTrait(_)) => Err(Error::new_spanned(
                &typed.ty,
                "an argument is read back from a queue, so it needs an owned type such as `String`",
            )),
            (Pat::Ident(name), _) => Ok(Self::Argument(name.ident.clone(), typed.ty.clone())),
            _ => Err(unnamed()),
        }
    }
}

fn name(kind: &Type) -> Option<&PathSegment> {
    if let Type::Path(path) = kind { path.path.segments.last() } else { None }
}

fn is_unit(kind: &Type) -> bool {
    matches!(kind, Type::Tuple(tuple) if tuple.elems.is_empty())
}

/// An alias that hides a value fails later, on the bound of `IntoOutcome`.
fn carries_no_value(returned: &Type) -> bool {
    let Some(name) = name(returned) else { return is_unit(returned) };
    let is_result = name.ident == "Outcome" || name.ident.to_string().ends_with("Result");
    is_result
        && match &name.arguments {
            PathArguments::AngleBracketed(list) => {
                matches!(list.args.first(), Some(GenericArgument::Type(value)) if is_unit(value))
            }
            _ => true,
        }
}

#[cfg(test)]
mod tests {
    use quote::quote;

    use super::*;

    fn refusal(operation: &TokenStream) -> Option<String> {
        let read = Declaration::read(quote!(), quote!(trait Orders { #operation }));
        read.err().map(|error| error.to_string())
    }

    #[test]
    fn an_operation_that_returns_a_value_is_told_why_it_cannot() {
        for returned in [quote!(u32), quote!(Result<String, E>), quote!(Option<()>), quote!((u8,))]
        {
            let refusal = refusal(&quote!(async fn count(&self) -> #returned;)).unwrap();
            assert!(refusal.contains("cannot return a value"), "{refusal}");
            assert!(refusal.contains("reply queue"), "{refusal}");
        }
    }

    #[test]
    fn an_operation_may_report_a_failure() {
        for returned in [quote!(()), quote!(Outcome), quote!(io::Result<()>), quote!(Result<(), E>)]
        {
            assert_eq!(refusal(&quote!(async fn place(&self, call: &Call) -> #returned;)), None);
        }
    }

    #[test]
    fn each_other_mistake_has_its_remedy() {
        for (operation, remedy) in [
            (quote! { fn place(&self); }, "`async fn`"),
            (quote! { async fn place(&mut self); }, "`Mutex`"),
            (quote! { async fn place<T>(&self, item: T); }, "generic"),
            (quote! { async fn place(&self, item: &str); }, "owned"),
            (quote! { async fn place(&self, _: u8); }, "name"),
            (quote! { async fn new(&self); }, "add `_`"),
            (quote! { const LIMIT: u8; }, "only operations"),
        ] {
            let refusal = refusal(&operation).unwrap();
            assert!(refusal.contains(remedy), "{refusal}");
        }
    }
}
