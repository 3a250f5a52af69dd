using System.ServiceModel.Channels;
using System.ServiceModel.MsmqIntegration;
using System.Xml;
using Waypost.Wcf.Channels;

namespace Waypost.Wcf;

/// <summary>The equal of <c>NetMsmqBinding</c>: one-way calls in WCF's binary SOAP, at <c>net.msmq</c> addresses.</summary>
public sealed class WaypostBinding() : QueuedBinding(Library.BindingReader.NetMsmq)
{
    public override string Scheme => "net.msmq";

    /// <summary>The defaults are those that .NET Framework 4.5 and later apply to a buffered message.</summary>
    public XmlDictionaryReaderQuotas ReaderQuotas { get; } = new()
    {
        MaxDepth = 128,
        MaxArrayLength = int.MaxValue,
        MaxBytesPerRead = int.MaxValue,
        MaxNameTableCharCount = int.MaxValue,
        MaxStringContentLength = int.MaxValue,
    };

    public override BindingElementCollection CreateBindingElements()
    {
        var encoding = new BinaryMessageEncodingBindingElement();
        ReaderQuotas.CopyTo(encoding.ReaderQuotas);
        return [encoding, new Transport(Scheme, Settings)];
    }
}

/// <summary>The equal of <c>MsmqIntegrationBinding</c>: plain bodies, at <c>msmq.formatname</c> addresses.</summary>
public sealed class WaypostIntegrationBinding() : QueuedBinding(Library.BindingReader.Integration)
{
    public override string Scheme => "msmq.formatname";

    /// <summary>Binary and ActiveX fail the opening of a host or client.</summary>
    public MsmqMessageSerializationFormat SerializationFormat
    {
        get => Enums.Convert<MsmqMessageSerializationFormat>(Settings.SerializationFormat!.Value);
        set => Settings.SerializationFormat = Enums.Convert<Library.MsmqMessageSerializationFormat>(value);
    }

    public override BindingElementCollection CreateBindingElements() => [new Transport(Scheme, Settings)];
}
