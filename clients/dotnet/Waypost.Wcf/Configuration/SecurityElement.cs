using System.Configuration;
using System.ServiceModel;
using System.ServiceModel.Configuration;

namespace Waypost.Wcf;

/// <summary>A binding's <c>&lt;security&gt;</c>. WCF's own element would do, but Mono cannot load its <c>&lt;message&gt;</c>.</summary>
internal sealed class SecurityElement : ConfigurationElement
{
    [ConfigurationProperty("mode", DefaultValue = NetMsmqSecurityMode.Transport)]
    public NetMsmqSecurityMode Mode => (NetMsmqSecurityMode)this["mode"];

    [ConfigurationProperty("transport")]
    public MsmqTransportSecurityElement Transport => (MsmqTransportSecurityElement)this["transport"];

    [ConfigurationProperty("message")]
    public MessageElement Message => (MessageElement)this["message"];

    /// <summary>Generated files have it whatever the mode. It counts only in the modes that are refused.</summary>
    internal sealed class MessageElement : ConfigurationElement
    {
        protected override ConfigurationPropertyCollection Properties { get; } =
            [new("algorithmSuite", typeof(string)), new("clientCredentialType", typeof(string))];
    }
}
