//! Writes a contract's trait, client and dispatcher.

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Attribute, Expr, Ident, Meta, ReturnType, TraitItem, parse_quote};

use crate::declaration::{Declaration, Operation, Parameter};

pub(crate) fn expand(declaration: Declaration) -> TokenStream {
    let client = client(&declaration);
    let dispatcher = dispatcher(&declaration);
    let Declaration { mut item, operations, .. } = declaration;
    item.items = operations.into_iter().map(sendable).collect();
    quote! {
        #[allow(dead_code, clippy::too_many_arguments, clippy::manual_async_fn)]
        #item
        #client
        #dispatcher
    }
}

/// The method with a future that is `Send`, which `async fn` in a trait cannot promise.
fn sendable(Operation { mut method, .. }: Operation) -> TraitItem {
    let returned = match &method.sig.output {
        ReturnType::Default => quote!(()),
        ReturnType::Type(_, returned) => quote!(#returned),
    };
    method.sig.asyncness = None;
    method.sig.output =
        parse_quote!(-> impl ::core::future::Future<Output = #returned> + ::core::marker::Send);
    method.default = method.default.map(|body| parse_quote!({ async move #body }));
    TraitItem::Fn(method)
}

fn client(declaration: &Declaration) -> TokenStream {
    let visibility = &declaration.item.vis;
    let contract = &declaration.item.ident;
    let client = format_ident!("{contract}Client");
    let about = format!("Queues calls to a [`{contract}`] service, whether or not it runs.");
    let encoding = encoding(declaration);
    let methods = declaration.operations.iter().map(|operation| {
        let (method, (names, kinds)) = (&operation.method.sig.ident, operation.arguments());
        let label = text(method);
        let texts = names.iter().copied().map(text);
        let documentation = documentation(&operation.method.attrs);
        quote! {
            #(#[doc = #documentation])*
            pub fn #method(&self, #(#names: #kinds),*) -> __Carrier::Sending {
                self.0.call(
                    #label,
                    ::waypost_client::contract::Writer::new(#encoding)
                        #(.argument(#texts, &#names))*,
                )
            }
        }
    });
    quote! {
        #[doc = #about]
        #[derive(Clone, Debug)]
        #[allow(dead_code)]
        #visibility struct #client<__Carrier = ::waypost_client::Client>(
            ::waypost_client::contract::Proxy<__Carrier>,
        );

        #[allow(dead_code, missing_docs, unreachable_pub, clippy::too_many_arguments)]
        impl<__Carrier: ::waypost_client::contract::Carrier> #client<__Carrier> {
            /// `carrier` is a `Client`, a `blocking::Client`, a handler's `Call` or a `Batch`.
            pub fn new(
                carrier: __Carrier,
                to: impl ::core::convert::Into<::waypost_client::contract::Target>,
            ) -> Self {
                Self(::waypost_client::contract::Proxy::new(carrier, to.into()))
            }

            /// A client whose calls have other properties, such as an idempotency key.
            #[must_use]
            pub fn with(
                &self,
                change: impl ::core::ops::FnOnce(&mut ::waypost_client::Properties),
            ) -> #client<&__Carrier> {
                #client(self.0.with(change))
            }

            #(#methods)*
        }
    }
}

fn dispatcher(declaration: &Declaration) -> TokenStream {
    let visibility = &declaration.item.vis;
    let contract = &declaration.item.ident;
    let dispatcher = format_ident!("{contract}Dispatcher");
    let about = format!("Hands a queue's calls to an implementation of [`{contract}`].");
    let description = description(declaration);
    let operations = &declaration.operations;
    let labels = operations.iter().map(|operation| text(&operation.method.sig.ident));
    let arms = operations.iter().map(|operation| arm(contract, operation));
    let indices = 0..operations.len();
    let call = call();
    quote! {
        #[doc = #about]
        #[allow(dead_code)]
        #visibility struct #dispatcher<__Service>(pub __Service);

        impl<__Service> ::waypost_client::Service for #dispatcher<__Service>
        where
            __Service: #contract + ::core::marker::Send + ::core::marker::Sync + 'static,
        {
            fn contract(&self) -> ::core::option::Option<::waypost_client::contract::Contract> {
                ::core::option::Option::Some(#description)
            }

            async fn handle(&self, #call: &::waypost_client::Call) -> ::waypost_client::Outcome {
                match ::waypost_client::contract::operation_of(#call, &[#(#labels),*])? {
                    #(#indices => #arms)*
                    _ => ::core::unreachable!("the index is one of the list's"),
                }
            }
        }
    }
}

/// Reads one operation's arguments into nested pairs of slots, and runs its handler.
fn arm(contract: &Ident, operation: &Operation) -> TokenStream {
    let (method, (names, kinds)) = (&operation.method.sig.ident, operation.arguments());
    let call = call();
    let texts = names.iter().copied().map(text);
    let pattern = names.iter().rfold(quote!(()), |rest, name| quote!((#name, #rest)));
    let slots =
        kinds.iter().rfold(quote!(()), |rest, kind| quote!((::core::option::Option<#kind>, #rest)));
    let values = operation.parameters.iter().map(|parameter| match parameter {
        Parameter::Call => &call,
        Parameter::Argument(name, _) => name,
    });
    let into_outcome = quote_spanned! { operation.method.sig.output.span() =>
        ::waypost_client::contract::IntoOutcome::into_outcome
    };
    quote! {{
        let #pattern = ::waypost_client::contract::arguments_of::<#slots>(#call, &[#(#texts),*])?;
        #into_outcome(#contract::#method(&self.0, #(#values),*).await)
    }}
}

fn description(declaration: &Declaration) -> TokenStream {
    let name = text(&declaration.item.ident);
    let encoding = encoding(declaration);
    let about = documentation(&declaration.item.attrs);
    let operations = declaration.operations.iter().map(|operation| {
        let (label, (names, kinds)) = (text(&operation.method.sig.ident), operation.arguments());
        let about = documentation(&operation.method.attrs);
        let texts = names.into_iter().map(text);
        quote!(.operation(#label, &[#(#about),*]) #(.argument::<#kinds>(#texts))*)
    });
    quote! {
        ::waypost_client::contract::Describer::new(#name, &[#(#about),*], #encoding)
            #(#operations)*
            .finish()
    }
}

fn encoding(declaration: &Declaration) -> TokenStream {
    let variant = if declaration.postcard { quote!(Postcard) } else { quote!(Json) };
    quote!(::waypost_client::contract::Encoding::#variant)
}

/// A variable that an argument named `call` cannot shadow.
fn call() -> Ident {
    Ident::new("call", Span::mixed_site())
}

fn text(name: &Ident) -> String {
    name.unraw().to_string()
}

fn documentation(attributes: &[Attribute]) -> Vec<&Expr> {
    let lines = attributes.iter().filter_map(|attribute| match &attribute.meta {
        Meta::NameValue(pair) if pair.path.is_ident("doc") => Some(&pair.value),
        _ => None,
    });
    lines.collect()
}
