using System.Diagnostics;
using System.Text.Json;

namespace Tests;

public static class Check
{
    public static readonly TimeSpan Patience = TimeSpan.FromSeconds(30);

    /// <summary>Compares as JSON, so lists and records compare by content.</summary>
    public static void Equal(object? expected, object? actual)
    {
        var (wanted, found) = (JsonSerializer.Serialize(expected), JsonSerializer.Serialize(actual));
        True(wanted == found, $"expected {wanted}, found {found}");
    }

    public static void Contains(string part, string? text) => True(text?.Contains(part) == true, $"\"{part}\" is not in \"{text}\"");

    public static void True(bool condition, string otherwise = "the condition is false")
    {
        if (!condition)
        {
            throw new InvalidDataException(otherwise);
        }
    }

    public static T Throws<T>(Action action)
        where T : Exception
    {
        try
        {
            action();
        }
        catch (T error)
        {
            return error;
        }

        throw new InvalidDataException($"no {typeof(T).Name} was thrown");
    }

    public static string Fails(MessageQueueErrorCode code, Action action)
    {
        var error = Throws<MessageQueueException>(action);
        True(error.MessageQueueErrorCode == code, $"expected {code}, found {error.MessageQueueErrorCode}: {error.Message}");
        return error.Message;
    }

    public static void Eventually(Func<bool> condition)
    {
        for (var clock = Stopwatch.StartNew(); !condition(); Thread.Sleep(20))
        {
            True(clock.Elapsed < Patience, "the condition did not come true");
        }
    }
}
