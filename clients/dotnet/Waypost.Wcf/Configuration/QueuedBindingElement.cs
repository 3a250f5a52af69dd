using System.Configuration;
using System.ServiceModel.Channels;
using System.ServiceModel.Configuration;
using System.Xml.Linq;

namespace Waypost.Wcf;

/// <summary>
/// A <c>&lt;binding&gt;</c> in app.config. The queue's attributes are kept as text and given to the library's
/// reader, so that they mean the same here as to the library's own host.
/// </summary>
public abstract class QueuedBindingElement : StandardBindingElement
{
    private static readonly string[] SharedAttributes =
    [
        "customDeadLetterQueue", "deadLetterQueue", "durable", "exactlyOnce", "maxReceivedMessageSize", "maxRetryCycles",
        "receiveContextEnabled", "receiveErrorHandling", "receiveRetryCount", "retryCycleDelay", "timeToLive", "useMsmqTracing",
        "useSourceJournal", "validityDuration",
    ];

    private readonly string _kind;
    private readonly string[] _attributes;

    private protected QueuedBindingElement(string kind, params string[] ownAttributes)
    {
        (_kind, _attributes) = (kind, [.. SharedAttributes, .. ownAttributes]);

        // The base class's own five are declared again, since Mono's refuses a binding without a name and "Infinite".
        Properties =
        [
            new("name", typeof(string), "", ConfigurationPropertyOptions.IsKey),
            Timeout("openTimeout", minutes: 1), Timeout("closeTimeout", minutes: 1), Timeout("sendTimeout", minutes: 1),
            Timeout("receiveTimeout", minutes: 10),
            new("security", typeof(SecurityElement)),
            .. _attributes.Select(name => new ConfigurationProperty(name, typeof(string), "")),
        ];
    }

    protected override ConfigurationPropertyCollection Properties { get; }

    protected override void OnApplyConfiguration(Binding binding)
    {
        var security = (SecurityElement)this["security"];
        var stated = _attributes.Select(name => new XAttribute(name, this[name])).Where(attribute => attribute.Value.Length > 0);
        var element = new XElement("binding", stated);
        var file = ElementInformation.Source ?? AppDomain.CurrentDomain.SetupInformation.ConfigurationFile;
        Library.ConfigurationXml.Locate(new(_kind, element), file, ElementInformation.LineNumber);

        UnsupportedSettings.Refuse(element, security);
        var settings = Library.BindingReader.Read(element);
        settings.DeadLetterQueue = Library.BindingReader.DeadLetterQueue(element);
        ((QueuedBinding)binding).Settings = settings;
    }

    private static ConfigurationProperty Timeout(string name, int minutes) =>
        new(name, typeof(TimeSpan), TimeSpan.FromMinutes(minutes), new InfiniteTimeSpanConverter(), null, ConfigurationPropertyOptions.None);
}
