using System.Globalization;
using System.Text.RegularExpressions;
using System.Xml.Linq;

namespace Waypost.ServiceModel;

/// <summary>Reads a &lt;binding&gt;. <c>waypost import</c> says why the other attributes have no effect.</summary>
internal static class BindingReader
{
    public const string NetMsmq = "netMsmqBinding";
    public const string Integration = "msmqIntegrationBinding";

    private static readonly Regex PrivateQueue = new(@"^net\.msmq://[^/]+/private\$?/([^;]+)$", RegexOptions.IgnoreCase | RegexOptions.CultureInvariant);

    /// <summary>WCF's name for a queued binding, also where the file has the name of its Waypost.Wcf equal. Null for other bindings.</summary>
    public static string? KindOf(string? name) => name?.ToLowerInvariant() switch
    {
        "netmsmqbinding" or "waypostbinding" => NetMsmq,
        "msmqintegrationbinding" or "waypostintegrationbinding" => Integration,
        _ => null,
    };

    public static Endpoint Defaults(string kind) => new("")
    {
        WcfDefaults = true,
        OvertakeRetries = true,
        SerializationFormat = KindOf(kind) == Integration ? MsmqMessageSerializationFormat.Xml : null,
    };

    /// <summary>An endpoint without an address.</summary>
    public static Endpoint Read(XElement binding)
    {
        var endpoint = Defaults(binding.Parent!.Name.LocalName);
        foreach (var attribute in binding.OwnAttributes())
        {
            object? _ = attribute.Name.LocalName.ToLowerInvariant() switch
            {
                "receiveretrycount" => endpoint.ReceiveRetryCount = (int)Number(attribute, 0, int.MaxValue),
                "maxretrycycles" => endpoint.MaxRetryCycles = (int)Number(attribute, 0, int.MaxValue),
                "retrycycledelay" => endpoint.RetryCycleDelay = Length(attribute),
                "receiveerrorhandling" => endpoint.ReceiveErrorHandling = (ReceiveErrorHandling)Choice(attribute, Enum.GetNames(typeof(ReceiveErrorHandling))),
                "maxreceivedmessagesize" => endpoint.MaxReceivedMessageSize = Number(attribute, 1, long.MaxValue),
                "timetolive" => endpoint.TimeToLive = Length(attribute),
                "usesourcejournal" => endpoint.UseSourceJournal = Choice(attribute, "true", "false") == 0,
                "exactlyonce" => endpoint.ExactlyOnce = Choice(attribute, "true", "false") == 0,
                "deadletterqueue" => IsCustom(attribute),
                "serializationformat" => endpoint.SerializationFormat = endpoint.SerializationFormat is null
                    ? null
                    : (MsmqMessageSerializationFormat)Choice(attribute, Enum.GetNames(typeof(MsmqMessageSerializationFormat))),
                "name" or "customdeadletterqueue" => null,

                // The rest have no effect, but a value that WCF would refuse is a mistake all the same.
                "durable" or "usemsmqtracing" or "useactivedirectory" or "receivecontextenabled" => IsEmpty(attribute) ? null : Choice(attribute, "true", "false"),
                "queuetransferprotocol" => IsEmpty(attribute) ? null : Choice(attribute, "Native", "Srmp", "SrmpSecure"),
                "validityduration" or "opentimeout" or "closetimeout" or "sendtimeout" or "receivetimeout" => IsEmpty(attribute) ? null : Length(attribute),
                "maxbufferpoolsize" => IsEmpty(attribute) ? null : Number(attribute, 0, long.MaxValue),
                _ => throw attribute.Unknown(),
            };
        }

        // WCF handles poison messages only in transactions, so without them it never faults. It
        // loses the failed call instead, which Move keeps.
        if (!endpoint.ExactlyOnce && endpoint.ReceiveErrorHandling is null or ReceiveErrorHandling.Fault)
        {
            endpoint.ReceiveErrorHandling = ReceiveErrorHandling.Move;
        }

        endpoint.Notes =
        [
            .. binding.Named("security").Where(security => !"None".Equals(security.Text("mode"), StringComparison.OrdinalIgnoreCase))
                .Select(security => security.Note("<security> has no effect: links authenticate machines and are encrypted, and no user's identity travels")),
        ];
        return binding.Elements().FirstOrDefault(child => !child.Name.Is("security", "readerQuotas")) is { } stray
            ? throw stray.Mistake($"<{stray.Name.LocalName}> cannot stand in a binding, which holds <security> and <readerQuotas>")
            : endpoint;
    }

    /// <summary>As in WCF, only a client's use of the binding checks its two dead-letter attributes.</summary>
    public static string? DeadLetterQueue(XElement binding) =>
        (binding.Given("deadLetterQueue") is { } kind && IsCustom(kind), binding.Given("customDeadLetterQueue")) switch
        {
            (true, { } queue) => PrivateQueue.Match(Uri.UnescapeDataString(queue.Value.Trim())) is { Success: true } match
                ? match.Groups[1].Value
                : throw queue.Mistake("cannot be used: write net.msmq://localhost/private/QUEUE, without a subqueue"),
            (true, null) => throw binding.Mistake("a Custom deadLetterQueue needs customDeadLetterQueue"),
            (false, { } queue) => throw queue.Mistake("needs deadLetterQueue=\"Custom\""),
            (false, null) => null,
        };

    private static bool IsEmpty(XAttribute attribute) => attribute.Value.Trim().Length == 0;

    private static bool IsCustom(XAttribute kind) => !IsEmpty(kind) && Choice(kind, "None", "System", "Custom") == 2;

    private static long Number(XAttribute attribute, long least, long most) =>
        long.TryParse(attribute.Value, NumberStyles.Integer, CultureInfo.InvariantCulture, out var number) && number >= least && number <= most
            ? number
            : throw attribute.Mistake($"cannot be used: write a whole number from {least} to {most}");

    private static TimeSpan Length(XAttribute attribute) =>
        attribute.Value.Trim().Equals("Infinite", StringComparison.OrdinalIgnoreCase) ? TimeSpan.MaxValue
        : TimeSpan.TryParse(attribute.Value, CultureInfo.InvariantCulture, out var length) && length >= TimeSpan.Zero ? length
        : throw attribute.Mistake("cannot be used: write [d.]hh:mm:ss, with hours up to 23 and minutes and seconds up to 59, or Infinite");

    private static int Choice(XAttribute attribute, params string[] names) =>
        Array.FindIndex(names, name => name.Equals(attribute.Value.Trim(), StringComparison.OrdinalIgnoreCase)) is >= 0 and var index
            ? index
            : throw attribute.Mistake($"cannot be used: write one of {string.Join(", ", names)}");
}
