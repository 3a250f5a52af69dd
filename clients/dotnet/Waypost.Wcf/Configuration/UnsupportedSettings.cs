using System.ServiceModel;
using System.Xml.Linq;
using static Waypost.ServiceModel.ConfigurationXml;

namespace Waypost.Wcf;

/// <summary>The settings of MSMQ's bindings that promise something which Waypost does not give.</summary>
internal static class UnsupportedSettings
{
    private const string NoIdentity =
        "cannot be honoured: links authenticate machines and are encrypted, but no user's identity or signature travels with a call; "
        + "limit the queue's senders with `waypost queue set --allow-send`, and remove the attribute";

    /// <summary>Each attribute with the one value that is honoured, and the reason for refusing any other.</summary>
    private static readonly (string Name, string Honoured, string Reason)[] Attributes =
    [
        ("useActiveDirectory", "false", "machines are found through the peer table and DNS"),
        ("queueTransferProtocol", "Native", "nodes have one protocol, and it is not HTTP"),
        ("useMsmqTracing", "false", "no report messages are sent, but `waypost trace` finds any message"),
    ];

    public static void Refuse(XElement binding, SecurityElement security)
    {
        foreach (var (name, honoured, reason) in Attributes)
        {
            if (binding.Given(name) is { } given && !given.Value.Trim().Equals(honoured, StringComparison.OrdinalIgnoreCase))
            {
                throw given.Mistake($"cannot be honoured: {reason}; remove the attribute");
            }
        }

        if (security.Mode is NetMsmqSecurityMode.Message or NetMsmqSecurityMode.Both)
        {
            throw binding.Mistake($"<security mode=\"{security.Mode}\"> {NoIdentity}");
        }

        if (security is { Mode: NetMsmqSecurityMode.Transport, Transport.MsmqAuthenticationMode: MsmqAuthenticationMode.Certificate })
        {
            throw binding.Mistake($"msmqAuthenticationMode=\"Certificate\" {NoIdentity}");
        }
    }
}
