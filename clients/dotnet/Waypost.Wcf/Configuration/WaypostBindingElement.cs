using System.Configuration;
using System.ServiceModel.Channels;
using System.ServiceModel.Configuration;

namespace Waypost.Wcf;

/// <summary>The binding extension that app.config registers as <c>waypostBinding</c>.</summary>
public sealed class WaypostBindingCollectionElement : StandardBindingCollectionElement<WaypostBinding, WaypostBindingElement>;

/// <summary>A <c>&lt;binding&gt;</c> with the attributes and children that it has under <c>&lt;netMsmqBinding&gt;</c>.</summary>
public sealed class WaypostBindingElement : QueuedBindingElement
{
    private const string ReaderQuotas = "readerQuotas";

    public WaypostBindingElement()
        : base(Library.BindingReader.NetMsmq, "maxBufferPoolSize", "queueTransferProtocol", "useActiveDirectory") =>
        Properties.Add(new ConfigurationProperty(ReaderQuotas, typeof(XmlDictionaryReaderQuotasElement)));

    protected override Type BindingElementType => typeof(WaypostBinding);

    protected override void OnApplyConfiguration(Binding binding)
    {
        base.OnApplyConfiguration(binding);

        // The element reports a quota that the file leaves out as 0.
        static int Stated(int quota, int usual) => quota > 0 ? quota : usual;
        var (stated, quotas) = ((XmlDictionaryReaderQuotasElement)this[ReaderQuotas], ((WaypostBinding)binding).ReaderQuotas);
        quotas.MaxDepth = Stated(stated.MaxDepth, quotas.MaxDepth);
        quotas.MaxArrayLength = Stated(stated.MaxArrayLength, quotas.MaxArrayLength);
        quotas.MaxBytesPerRead = Stated(stated.MaxBytesPerRead, quotas.MaxBytesPerRead);
        quotas.MaxNameTableCharCount = Stated(stated.MaxNameTableCharCount, quotas.MaxNameTableCharCount);
        quotas.MaxStringContentLength = Stated(stated.MaxStringContentLength, quotas.MaxStringContentLength);
    }
}
