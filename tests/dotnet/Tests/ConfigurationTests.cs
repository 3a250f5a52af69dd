using System.Globalization;

namespace Tests;

/// <summary>The cases that the Rust reader is held to.</summary>
public sealed class ConfigurationTests : Fixture
{
    private const string Cases = "tests/configs/";

    public void Each_file_gives_its_endpoints()
    {
        static string Seconds(TimeSpan? length) =>
            length is { } known && known != TimeSpan.MaxValue ? known.TotalSeconds.ToString(CultureInfo.InvariantCulture) : "infinite";
        static string Columns(ConfiguredEndpoint entry) => string.Join(
            "\t",
            $"{(entry.IsClient ? "client" : "service")}:{entry.Name}",
            entry.Endpoint.Address,
            entry.Endpoint.ReceiveRetryCount ?? 5,
            entry.Endpoint.MaxRetryCycles ?? 2,
            Seconds(entry.Endpoint.RetryCycleDelay ?? TimeSpan.FromMinutes(30)),
            entry.Endpoint.EffectiveReceiveErrorHandling,
            Seconds(entry.Endpoint.EffectiveTimeToLive),
            entry.Endpoint.EffectiveMaxReceivedMessageSize);
        foreach (var file in Rows("expected.tsv").GroupBy(row => row[0], row => string.Join("\t", row.Skip(1))))
        {
            Equal(file, ServiceConfiguration.Load(Cases + file.Key).Endpoints.Select(Columns));
        }
    }

    public void Each_broken_file_names_its_line_and_cause()
    {
        foreach (var row in Rows("refused.tsv"))
        {
            var message = Throws<ServiceConfigurationException>(() => ServiceConfiguration.Load(Cases + row[0])).Message;
            Contains($"{row[0]}, line {row[1]}: ", message);
            Contains(row[2], message.Split([": "], 2, StringSplitOptions.None)[1]);
        }
    }

    public void Waypost_defaults_replace_only_what_is_not_stated()
    {
        var configuration = ServiceConfiguration.Load(Cases + "defaults.config").WithWaypostDefaults();
        True(configuration.Service("IWeights") is { EffectiveReceiveErrorHandling: ReceiveErrorHandling.Move, EffectiveTimeToLive: null });
        Contains("there are Office", Throws<ServiceConfigurationException>(() => configuration.Client("Other")).Message);
        Equal(TimeSpan.FromHours(2), ServiceConfiguration.Load(Cases + "binding-choice.config").WithWaypostDefaults().Client("Absent").EffectiveTimeToLive);
    }

    private static List<string[]> Rows(string table)
    {
        var rows = File.ReadLines(Cases + table).Skip(1).Select(line => line.Split('\t')).ToList();
        True(rows.Count > 0);
        return rows;
    }
}
