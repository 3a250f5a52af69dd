using System.ServiceModel.Channels;
using Waypost.Wcf.Formats;

namespace Waypost.Wcf.Channels;

/// <summary>The last element of both bindings. It makes one-way channels without sessions.</summary>
internal sealed class Transport(string scheme, Library.Endpoint settings) : TransportBindingElement, IBindingDeliveryCapabilities
{
    public override string Scheme => scheme;

    public bool AssuresOrderedDelivery => true;

    public bool QueuedDelivery => true;

    public override BindingElement Clone() => new Transport(scheme, settings);

    public override T GetProperty<T>(BindingContext context) =>
        typeof(T) == typeof(IBindingDeliveryCapabilities) ? (T)(object)this
        : typeof(T) == typeof(MessageVersion) && settings.SerializationFormat is not null ? (T)(object)MessageVersion.None
        : base.GetProperty<T>(context);

    public override bool CanBuildChannelFactory<TChannel>(BindingContext context) => typeof(TChannel) == typeof(IOutputChannel);

    public override bool CanBuildChannelListener<TChannel>(BindingContext context) => typeof(TChannel) == typeof(IInputChannel);

    public override IChannelFactory<TChannel> BuildChannelFactory<TChannel>(BindingContext context) =>
        (IChannelFactory<TChannel>)(object)new OutputChannelFactory(context.Binding, settings, FormatOf(context));

    public override IChannelListener<TChannel> BuildChannelListener<TChannel>(BindingContext context)
    {
        var (baseAddress, relative) = (context.ListenUriBaseAddress, context.ListenUriRelativeAddress);
        var uri = string.IsNullOrEmpty(relative) ? baseAddress : new Uri(baseAddress, relative);
        return (IChannelListener<TChannel>)(object)new QueueListener(context.Binding, uri, settings.At(uri.OriginalString), FormatOf(context));
    }

    private IMessageFormat FormatOf(BindingContext context) => settings.SerializationFormat is { } format
        ? new PlainFormat(format)
        : new SoapFormat(context.Binding.Elements.Find<MessageEncodingBindingElement>().CreateMessageEncoderFactory().Encoder);
}
