//! The attributes that `waypost-client` exports.

mod declaration;
mod expansion;

use proc_macro::TokenStream;
use quote::quote;

use crate::declaration::Declaration;

/// Declares a queued service: a trait of one-way operations.
///
/// For a trait `Orders` it adds `OrdersClient`, with a method for each operation, and
/// `OrdersDispatcher`, which wraps an implementation for a `ServiceHost`.
///
/// An operation is an `async fn` with `&self`, owned arguments and, if it wants one, a `&Call`. It
/// returns nothing, `Outcome` or `Result<(), E>`. `#[contract(postcard)]` makes the client send
/// postcard in place of JSON.
#[proc_macro_attribute]
pub fn contract(options: TokenStream, item: TokenStream) -> TokenStream {
    Declaration::read(options.into(), item.into())
        .map_or_else(syn::Error::into_compile_error, expansion::expand)
        .into()
}

/// Lets a struct or an enum be an argument: derives `Serialize`, `Deserialize` and `JsonSchema`
/// from the serde and schemars that `waypost-client` brings.
#[proc_macro_attribute]
pub fn data_contract(options: TokenStream, item: TokenStream) -> TokenStream {
    syn::parse_macro_input!(options as syn::parse::Nothing);
    let item = proc_macro2::TokenStream::from(item);
    quote! {
        #[derive(
            ::waypost_client::serde::Serialize,
            ::waypost_client::serde::Deserialize,
            ::waypost_client::schemars::JsonSchema,
        )]
        #[serde(crate = "::waypost_client::serde")]
        #[schemars(crate = "::waypost_client::schemars")]
        #item
    }
    .into()
}
